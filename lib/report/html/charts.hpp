#pragma once

#include <string>
#include <vector>

#include "lib/report/history/history.hpp"
#include "lib/report/html/html.hpp"

// These functions draw the report's charts as inline SVG and HTML.
namespace shardtrain {

struct Series {
  const Curve* curve;  ///< The curve must have at least one point.
  std::string style;   ///< The style is a CSS class.
};

/// Draws each series against epochs, within a band from its lowest to its highest values.
Html line_chart(const std::string& title, const std::vector<Series>& series, int width, int height);
/// Draws a row against time for each worker, or for each group of workers.
Html timeline_chart(const History& history);
/// Draws one bar that is divided by the phases' shares, and a legend.
Html shares_chart(const PhaseSeconds& totals);

/// Returns one entry of a legend.
Html key_for(const std::string& style, const std::string& meaning);

}  // namespace shardtrain
