# Makes an EXAMPLE of each C++ block in the manual's pages.
/^```cpp$/ { inside = 1; start = FNR; block = ""; next }
inside && /^```$/ {
  needs_gpu = block ~ /<<<|cuda[A-Za-z]+\(/ ? "true" : "false"
  printf "EXAMPLE(%d, \"%s:%d\", %s) {\n%s}\n", ++count, FILENAME, start, needs_gpu, block
  inside = 0
}
inside { block = block $0 "\n" }
