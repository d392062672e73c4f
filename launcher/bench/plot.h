// A line plot over message sizes, as an SVG element that needs no script, font or style sheet.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

namespace tutti::bench {

struct Curve {
  struct Point {
    size_t bytes;  // Above 0.
    double value;
  };
  std::string name;
  std::string colour;
  bool is_dashed;
  std::vector<Point> points;  // By rising size.
};

struct Plot {
  std::string title;
  std::string unit;
  bool is_logarithmic;
  std::vector<Curve> curves;
};

// Empty where there is no point to show.
std::string draw(const Plot& plot);
// For `tutti --plot`, through which `./dev bench` draws. The JSON has the members of a Plot.
std::string draw_json(std::istream& json);

std::string escape_markup(std::string_view text);

}  // namespace tutti::bench
