# Makes an EXAMPLE of each C++ block in the manual's pages.
/^```cpp$/ { inside = 1; start = FNR; block = ""; next }
inside && /^```$/ {
  printf "EXAMPLE(%d, \"%s:%d\", %s) {\n%s}\n", ++count, FILENAME, start, block ~ /<<</ ? "true" : "false", block
  inside = 0
}
inside { block = block $0 "\n" }
