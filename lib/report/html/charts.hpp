#pragma once

#include <string>
#include <vector>

#include "lib/report/history/history.hpp"
#include "lib/report/html/html.hpp"

// The report's pictures, as inline SVG.
namespace shardtrain {

struct Series {
  const Curve* curve;  ///< With at least one point.
  std::string style;   ///< A class of the style sheet.
};

/// Lines against epochs, each within a band from its lowest to its highest values.
Html line_chart(const std::string& title, const std::vector<Series>& series, int width, int height);
/// A row for each worker, or for each few of them, against time.
Html timeline_chart(const History& history);
/// One bar, divided by the phases' shares, and a legend.
Html shares_chart(const PhaseSeconds& totals);

/// An entry of a legend.
Html key_for(const std::string& style, const std::string& meaning);

}  // namespace shardtrain
