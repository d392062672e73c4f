#include "plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "results.h"

#include "support/json.h"
#include "support/text.h"

namespace tutti::bench {
namespace {

constexpr double plot_width = 560, plot_height = 380;
constexpr double plot_left = 64, plot_right = plot_width - 28, plot_top = 76, plot_bottom = plot_height - 48;
constexpr double most_ticks = 7;

// Maps values to pixels. Its ends and its step are logarithms where it is logarithmic.
struct Axis {
  double low, high, step;
  double base;  // 0: linear.
  double first_pixel, last_pixel;

  double position(double value) const { return base == 0 ? value : std::log(value) / std::log(base); }
  double pixel(double value) const {
    return first_pixel + (position(value) - low) / (high - low) * (last_pixel - first_pixel);
  }
  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int index = 0; low + index * step <= high + step / 1000; ++index)
      values.push_back(base == 0 ? low + index * step : std::pow(base, low + index * step));
    return values;
  }
};

Axis logarithmic_axis(double least, double most, double base, double first_pixel, double last_pixel) {
  Axis axis{0, 0, 0, base, first_pixel, last_pixel};
  // The margin keeps a power of the base from being rounded into the next step.
  axis.low = std::floor(axis.position(least) + 1e-9);
  axis.high = std::max(std::ceil(axis.position(most) - 1e-9), axis.low + 1);
  axis.step = std::ceil((axis.high - axis.low) / most_ticks);
  return axis;
}

// From 0, in steps of 1, 2 or 5 times a power of ten.
Axis linear_axis(double most, double first_pixel, double last_pixel) {
  double step = std::pow(10, std::floor(std::log10(most / most_ticks)));
  for (const double factor : {2.0, 2.5, 2.0}) step *= most / step > most_ticks ? factor : 1;
  return {0, std::ceil(most / step) * step, step, 0, first_pixel, last_pixel};
}

std::string label(double x, double y, const char* anchor, std::string_view text, const char* more = "") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}"{}>{}</text>)", x, y, anchor, more,
                     escape_markup(text));
}

std::string grid(const Axis& sizes, const Axis& values) {
  std::string svg;
  for (const double bytes : sizes.ticks()) {
    svg += fmt::format(R"(<path d="M{:.1f} {}V{}" stroke="#e3e3e3"/>)", sizes.pixel(bytes), plot_top, plot_bottom);
    svg += label(sizes.pixel(bytes), plot_bottom + 18, "middle", size_text(static_cast<size_t>(std::llround(bytes))));
  }
  for (const double value : values.ticks()) {
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#e3e3e3"/>)", plot_left, values.pixel(value), plot_right);
    svg += label(plot_left - 8, values.pixel(value) + 4, "end", fmt::format("{:.8g}", value));
  }
  return svg;
}

std::string stroke_of(const Curve& curve) {
  return fmt::format(R"(fill="none" stroke="{}" stroke-width="2"{})", escape_markup(curve.colour),
                     curve.is_dashed ? R"( stroke-dasharray="5 4")" : "");
}

std::string line(const Curve& curve, const std::string& unit, const Axis& sizes, const Axis& values) {
  std::string corners, dots;
  for (const auto [bytes, value] : curve.points) {
    const double x = sizes.pixel(static_cast<double>(bytes)), y = values.pixel(value);
    corners += fmt::format("{:.1f},{:.1f} ", x, y);
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"><title>{}, {}: {:.4g} {}</title></circle>)",
                        x, y, escape_markup(curve.colour), escape_markup(curve.name), size_text(bytes), value,
                        escape_markup(unit));
  }
  return fmt::format(R"(<polyline points="{}" {}/>)", corners, stroke_of(curve)) + dots + '\n';
}

// In two rows above the plot.
std::string legend(const std::vector<Curve>& curves) {
  std::string svg;
  const size_t columns = std::max<size_t>((curves.size() + 1) / 2, 2);
  for (size_t index = 0; index < curves.size(); ++index) {
    const double x = plot_left + std::floor((plot_right - plot_left) / static_cast<double>(columns)) *
                                     static_cast<double>(index % columns);
    const double y = index < columns ? 42 : 60;
    svg += fmt::format(R"(<path d="M{} {}h24" {}/>)", x, y, stroke_of(curves[index])) +
           label(x + 30, y + 4, "start", curves[index].name);
  }
  return svg;
}

}  // namespace

std::string draw(const Plot& plot) {
  std::vector<Curve> curves = plot.curves;
  double fewest_bytes = std::numeric_limits<double>::max(), most_bytes = 0, least = fewest_bytes, most = 0;
  for (Curve& curve : curves) {
    std::erase_if(curve.points, [](Curve::Point point) { return !std::isfinite(point.value) || point.value <= 0; });
    for (const auto [bytes, value] : curve.points) {
      fewest_bytes = std::min(fewest_bytes, static_cast<double>(bytes));
      most_bytes = std::max(most_bytes, static_cast<double>(bytes));
      least = std::min(least, value);
      most = std::max(most, value);
    }
  }
  std::erase_if(curves, [](const Curve& curve) { return curve.points.empty(); });
  if (curves.empty()) return {};

  const Axis sizes = logarithmic_axis(fewest_bytes, most_bytes, 2, plot_left, plot_right);
  const Axis values = plot.is_logarithmic ? logarithmic_axis(least, most, 10, plot_bottom, plot_top)
                                          : linear_axis(most, plot_bottom, plot_top);
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" role="img" aria-label="{2}" )"
      R"(font-family="sans-serif" font-size="12" fill="#222"><rect width="{0}" height="{1}" fill="#fff"/>)",
      plot_width, plot_height, escape_markup(plot.title));
  svg += label(plot_left, 22, "start", fmt::format("{}, {}", plot.title, plot.unit),
               R"( font-size="14" font-weight="bold")");
  svg += label((plot_left + plot_right) / 2, plot_height - 10, "middle", "size") + grid(sizes, values) +
         legend(curves) + '\n';
  for (const Curve& curve : curves) svg += line(curve, plot.unit, sizes, values);
  return svg + "</svg>\n";
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Curve::Point, bytes, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Curve, name, colour, is_dashed, points)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plot, title, unit, is_logarithmic, curves)

std::string draw_json(std::istream& json) { return draw(nlohmann::json::parse(json).get<Plot>()); }

std::string escape_markup(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    const bool is_special = letter == '<' || letter == '>' || letter == '&' || letter == '"';
    escaped += is_special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return escaped;
}

}  // namespace tutti::bench
