#pragma once

namespace shardtrain {

/// The style sheet is escaped like any text, so it cannot use quotes or angle brackets. The phases' colours
/// can be told apart with the common kinds of colour blindness.
constexpr const char* report_style = R"css(
:root { color-scheme: light dark; --ink: #1c2430; --faint: #5b6675; --rule: #dde2e8; --paper: #fff; --card: #f4f6f9 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ee; --faint: #9ba6b4; --rule: #333c48; --paper: #14181e; --card: #1e242d }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 960px;
  margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 }
h2 { font-size: 18px; margin: 28px 0 8px; padding-top: 12px; border-top: 1px solid var(--rule) }
p { margin: 6px 0 }
pre, code { font: 13px/1.5 ui-monospace, monospace; white-space: pre-wrap }
code { background: var(--card); padding: 1px 4px; border-radius: 3px }
.note, figcaption, th, dt { color: var(--faint); font-size: 13px }
.failure { border-left: 4px solid #d55e00; background: var(--card); padding: 8px 12px }
.cards { display: flex; flex-wrap: wrap; gap: 8px; margin: 14px 0 }
.cards div { flex: 1 1 130px; background: var(--card); border-radius: 6px; padding: 8px 12px }
dd { margin: 0; font-size: 20px; font-weight: 600 }
.small { display: grid; grid-template-columns: repeat(auto-fill, minmax(280px, 1fr)); gap: 12px; margin-top: 12px }
figure { margin: 0 }
svg { display: block; width: 100% }
svg text { font-size: 11px; fill: var(--faint) }
.grid { stroke: var(--rule) }
.resume { stroke: var(--ink); stroke-dasharray: 3 3 }
.line { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round }
.band { fill: currentColor; opacity: 0.2 }
circle, .worker path { fill: currentColor }
.worker { shape-rendering: crispEdges }
.bar { display: flex; height: 18px; border-radius: 4px; overflow: hidden; margin-top: 10px }
.bar span, .legend i { background: currentColor }
.legend { display: flex; flex-wrap: wrap; gap: 2px 16px; font-size: 13px }
.legend i { display: inline-block; width: 10px; height: 10px; border-radius: 2px; margin-right: 5px }
.train, .phase0 { color: #1f77b4 }
.valid, .phase1 { color: #e69f00 }
.phase2 { color: #9ed0f0 }
.phase3 { color: #c8401a }
.phase4 { color: #009e73 }
.phase5 { color: #aab0b8 }
.run0 { color: #1f77b4 }
.run1 { color: #e69f00 }
.run2 { color: #009e73 }
.run3 { color: #c8401a }
.run4 { color: #cc79a7 }
.run5 { color: #56b4e9 }
.run6 { color: #8c6d31 }
.run7 { color: #8a919c }
#runs { overflow-x: auto; overflow-wrap: normal }
table { border-collapse: collapse; width: 100%; font-size: 13px }
th, td { text-align: left; vertical-align: top; padding: 3px 14px 3px 0; border-bottom: 1px solid var(--rule) }
td { min-width: 5em }
summary { cursor: pointer; margin: 6px 0 }
)css";

}  // namespace shardtrain
