#include "html.hpp"

namespace hostlink::cli::html {
namespace {

// The classes c0 to c4 are colours that stay apart for colour-blind readers.
constexpr std::string_view style = R"(
:root { color-scheme: light dark; --faint: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1rem; font-weight: 400; opacity: .7; margin: 0; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; }
#verdict { font-size: 1.5rem; line-height: 1.3; font-weight: 600; margin: .3rem 0 1rem; }
p, li, td { overflow-wrap: anywhere; }
li { margin-bottom: .8rem; }
li p { margin: .1rem 0; }
table { border-collapse: collapse; margin: .5rem 0; }
th, td { padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid var(--faint); text-align: left; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
svg { width: 100%; height: auto; font-size: 13px; }
svg text { fill: currentColor; }
.grid { stroke: var(--faint); }
.curve { fill: none; stroke: currentColor; stroke-width: 2; }
.mark { fill: currentColor; }
.c0 { color: #d55e00; } .c1 { color: #7f7f7f; } .c2 { color: #0a7fc2; }
.c3 { color: #009e73; } .c4 { color: #cc79a7; }
)";

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char each : printable(text)) {
    const bool special = std::string_view("<>&\"'").find(each) != std::string_view::npos;
    safe += special ? detail::text("&#{};", int{each}) : std::string(1, each);
  }
  return safe;
}

std::string page(std::string_view title, std::string_view verdict, std::string_view body) {
  return detail::text(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{0}</title><style>{1}</style></head>
<body><h1>{0}</h1><p id="verdict">{2}</p>
{3}</body></html>
)",
                      escaped(title), style, escaped(verdict), body);
}

std::string heading(std::string_view text) { return "<h2>" + escaped(text) + "</h2>\n"; }

std::string paragraph(std::string_view text) { return "<p>" + escaped(text) + "</p>\n"; }

std::string list_of(const std::vector<finding>& findings) {
  std::string items;
  for (const finding& each : findings) {
    items += detail::text("<li><b>{}</b>{}{}</li>\n", escaped(each.summary),
                          paragraph(each.evidence), paragraph("Remedy: " + each.remedy));
  }
  return findings.empty() ? "" : "<ol>" + items + "</ol>\n";
}

std::string table(const rows& cells, std::size_t text_columns) {
  std::string markup = "<table>";
  for (const auto& row : cells) {
    markup += "<tr>";
    for (std::size_t column = 0; column < row.size(); ++column) {
      markup +=
          detail::text("<{0}{1}>{2}</{0}>", &row == cells.data() ? "th" : "td",
                       column < text_columns ? "" : " class=\"number\"", escaped(row[column]));
    }
    markup += "</tr>\n";
  }
  return markup + "</table>\n";
}

}  // namespace hostlink::cli::html
