#include "lib/report/html/charts.hpp"

#include <algorithm>
#include <cmath>
#include <format>
#include <limits>
#include <numeric>
#include <ranges>

#include "lib/base/text.hpp"
#include "lib/report/html/axis.hpp"

namespace shardtrain {
namespace {

std::string style_of(Phase phase) { return std::format("phase{}", static_cast<int>(phase)); }

Html picture(const std::string& title, double width, double height, const Html& content) {
  return element(
      "svg", {{"viewBox", std::format("0 0 {} {}", width, height)}, {"role", "img"}, {"aria-label", title}},
      content);
}

Html label(double x, double y, const char* anchor, const std::string& text) {
  return element("text", {{"x", pixels(x)}, {"y", pixels(y)}, {"text-anchor", anchor}}, text);
}

Html path(const std::string& style, const std::string& steps) {
  return element("path", {{"class", style}, {"d", steps}});
}

Axis value_axis(const std::vector<Series>& series, double bottom, double top) {
  Axis axis{std::numeric_limits<double>::max(), std::numeric_limits<double>::lowest(), bottom, top};
  for (const Series& one : series) {
    for (const CurvePoint& point : one.curve->points) {
      axis.low = std::min(axis.low, point.low);
      axis.high = std::max(axis.high, point.high);
    }
  }
  axis.is_logarithmic = series.size() > 1 && axis.low > 0 && axis.high > 10 * axis.low;
  if (axis.is_logarithmic) return axis;
  // A constant series needs a margin too.
  const double size = std::max(std::abs(axis.low), std::abs(axis.high));
  const double level_margin = size > 0 ? size / 2 : 1;
  const double margin = axis.high - axis.low > size / 1000 ? (axis.high - axis.low) / 20 : level_margin;
  axis.low = axis.low >= 0 ? std::max(0.0, axis.low - margin) : axis.low - margin;
  axis.high += margin;
  return axis;
}

Html draw(const Series& series, const Axis& x, const Axis& y) {
  constexpr std::size_t most_dots = 30;
  const std::vector<CurvePoint>& points = series.curve->points;
  const auto through = [&](auto&& some, double CurvePoint::* value) {
    std::string places;
    for (const CurvePoint& point : some)
      places += std::format(" {:.1f},{:.1f}", x.place_of(point.epochs), y.place_of(point.*value));
    return places;
  };
  Html drawing = path("band", "M" + through(points, &CurvePoint::high) +
                                  through(std::views::reverse(points), &CurvePoint::low)) +
                 path("line", "M" + through(points, &CurvePoint::mean));
  for (const CurvePoint& point : std::views::take(points, points.size() <= most_dots ? most_dots : 0)) {
    drawing += element(
        "circle",
        {{"cx", pixels(x.place_of(point.epochs))}, {"cy", pixels(y.place_of(point.mean))}, {"r", "2.5"}},
        element("title", {}, std::format("{} at epoch {:.4g}", figure(point.mean), point.epochs)));
  }
  return element("g", {{"class", series.style}}, drawing);
}

/// Stacks the phases, one unit wide for each column and `levels` high when the row is full.
Html draw_row(const std::vector<PhaseSeconds>& cells, double full_seconds, int levels) {
  Html layers;
  for (auto shown = all_phases.size(); shown > 0; --shown) {
    std::string outline = "M0,0";
    long level = 0;
    double top_seconds = 0;
    for (std::size_t column = 0; column <= cells.size(); ++column) {
      const PhaseSeconds cell = column < cells.size() ? cells[column] : PhaseSeconds();
      const long next =
          std::lround(levels * std::accumulate(cell.begin(), cell.begin() + shown, 0.0) / full_seconds);
      if (std::exchange(level, next) != next) outline += std::format("H{}V{}", column, -next);
      top_seconds += cell.at(shown - 1);
    }
    if (top_seconds > 0) layers += path(style_of(all_phases.at(shown - 1)), outline);
  }
  return layers;
}

std::string describe_row(const History& history, int first_lane, int lanes) {
  if (lanes > 1) return std::format("workers {} to {}", first_lane + 1, first_lane + lanes);
  const std::string host = first_lane < std::ssize(history.lane_hosts) ? history.lane_hosts[first_lane] : "";
  return std::format("{:.16} #{}", host.empty() ? "worker" : host.substr(0, host.find('.')), first_lane + 1);
}

Html time_labels(const Axis& seconds, double top, double bottom) {
  const auto [unit, name] = seconds.high > 3 * 3600 ? std::pair(3600, "h")
                            : seconds.high > 300    ? std::pair(60, "min")
                                                    : std::pair(1, "s");
  Html labels;
  for (const double tick : Axis{0, seconds.high / unit}.ticks(10)) {
    const double place = seconds.place_of(tick * unit);
    labels += path("grid", std::format("M{:.1f},{}V{}", place, top, bottom + 4)) +
              label(place, bottom + 17, "middle", std::format("{} {}", tick_label(tick), name));
  }
  return labels;
}

}  // namespace

Html line_chart(const std::string& title, const std::vector<Series>& series, int width, int height) {
  double epochs = 0;
  for (const Series& one : series) epochs = std::max(epochs, one.curve->points.back().epochs);
  const Axis x{0, epochs, 62, width - 24.0};
  const Axis y = value_axis(series, height - 24, 8);

  Html content = label(0, height - 6, "start", "epoch");
  for (const double tick : y.ticks(height / 45 + 1)) {
    content += path("grid", std::format("M{},{:.1f}H{}", x.start, y.place_of(tick), x.end)) +
               label(x.start - 6, y.place_of(tick) + 4, "end", tick_label(tick));
  }
  for (const double tick : x.ticks(width / 70))
    content += label(x.place_of(tick), height - 6, "middle", tick_label(tick));
  for (const Series& one : series) content += draw(one, x, y);
  return picture(title, width, height, content);
}

Html timeline_chart(const History& history) {
  constexpr double width = 960;
  constexpr int levels = 24;
  const Timeline& timeline = history.timeline;
  const auto rows = static_cast<int>(timeline.rows.size());
  const double row_height = std::clamp(400 / rows, 13, 40);
  const double bottom = rows * row_height;
  const Axis x{0, history.seconds, 140, width - 24};

  Html content = time_labels(x, 0, bottom);
  for (int row = 0; row < rows; ++row) {
    const int first_lane = row * timeline.lanes_per_row;
    const int lanes = std::min(timeline.lanes_per_row, timeline.lanes - first_lane);
    const std::string placing =
        std::format("translate({} {}) scale({} {})", x.start, (row + 1) * row_height - 2,
                    x.place_of(timeline.column_seconds) - x.start, (row_height - 3) / levels);
    content +=
        label(x.start - 8, (row + 0.5) * row_height + 3, "end", describe_row(history, first_lane, lanes)) +
        element("g", {{"class", "worker"}, {"transform", placing}},
                draw_row(timeline.rows[row], lanes * timeline.column_seconds, levels));
  }
  for (const Start& start : std::views::drop(history.starts, 1))
    content += path("resume", std::format("M{:.1f},0V{}", x.place_of(start.at), bottom));
  return picture("What each worker did, against time", width, bottom + 24, content);
}

Html shares_chart(const PhaseSeconds& totals) {
  Html bar;
  Html keys;
  for (const Phase phase : all_phases) {
    const double percent = 100 * totals[phase] / totals.total();
    bar += element("span", {{"class", style_of(phase)}, {"style", std::format("width:{:.2f}%", percent)}});
    keys += key_for(style_of(phase), std::format("{} {:.0f}%", name_of(phase), percent));
  }
  return element("div", {{"class", "bar"}}, bar) + element("p", {{"class", "legend"}}, keys);
}

Html key_for(const std::string& style, const std::string& meaning) {
  return element("span", {}, element("i", {{"class", style}}) + meaning);
}

}  // namespace shardtrain
