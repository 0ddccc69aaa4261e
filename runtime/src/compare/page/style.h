// The page's style sheet.
#pragma once

#include <string_view>

namespace attnquant::detail {

inline constexpr std::string_view kPageStyle = R"css(
:root {
  color-scheme: light dark;
  --page: #f4f5f8; --card: #fff; --text: #1a1f2e; --faint: #5d667a;
  --rule: #e1e4ec; --code: #f1f3f8; --warn: #b4470f;
  --s0: #2f5fd0; --s1: #dd5a2c; --s2: #14896b; --s3: #9446c2;
  --s4: #a67c00; --s5: #cf3d85; --s6: #0b8bb0; --s7: #697386;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0e1118; --card: #181c27; --text: #e7eaf2; --faint: #98a1b6;
    --rule: #2a3040; --code: #10141d; --warn: #ffab70;
    --s0: #7aa2ff; --s1: #ff9468; --s2: #4fd1a8; --s3: #c992f0;
    --s4: #e6c34d; --s5: #f585bb; --s6: #58c9ea; --s7: #a3acbf;
  }
}
* { box-sizing: border-box; }
body {
  max-width: 1280px; margin: 0 auto; padding: 28px 24px 40px;
  background: var(--page); color: var(--text);
  font: 15px/1.5 Inter, system-ui, sans-serif;
}
h1 { margin: 0; font-size: 26px; letter-spacing: -.02em; }
h2 { margin: 0; font-size: 17px; }
h3 { margin: 14px 0 2px; font-size: 14px; }
p { margin: 2px 0 0; color: var(--faint); font-size: 14px; overflow-wrap: anywhere; }
h3 small { margin-left: 4px; }
small { color: var(--faint); font-size: 13px; font-weight: 400; }
code, pre, td:first-child { font: 13px/1.5 ui-monospace, Menlo, Consolas, monospace; }
pre { margin: 10px 0 0; padding: 10px 14px; border-radius: 8px; background: var(--code); }
pre, code { white-space: pre-wrap; overflow-wrap: anywhere; }
section, dl div { background: var(--card); border: 1px solid var(--rule); border-radius: 12px; }
section { margin-top: 14px; padding: 18px 20px; }
header { display: flex; flex-wrap: wrap; justify-content: space-between; gap: 4px 24px; }
.scroll { overflow-x: auto; }

dl { display: flex; flex-wrap: wrap; gap: 14px; margin: 18px 0 0; }
dl div { flex: 1 1 140px; padding: 12px 20px; }
dt { color: var(--faint); font-size: 13px; }
dt::first-letter, th::first-letter { text-transform: uppercase; }
dd { margin: 0; font-size: 26px; font-weight: 600; letter-spacing: -.02em; white-space: nowrap; }

.s0 { color: var(--s0); } .s1 { color: var(--s1); } .s2 { color: var(--s2); }
.s3 { color: var(--s3); } .s4 { color: var(--s4); } .s5 { color: var(--s5); }
.s6 { color: var(--s6); } .s7 { color: var(--s7); }
.legend { display: flex; flex-wrap: wrap; justify-content: flex-end; gap: 0 16px; font-weight: 600; }
.legend i {
  display: inline-block; width: 10px; height: 10px; margin-right: 6px;
  border-radius: 50%; background: currentColor;
}
.chart { padding: 10px 0 24px 48px; }
svg { display: block; width: 100%; height: 170px; overflow: visible; }
svg text { fill: var(--faint); font-size: 12px; }
svg line { stroke: currentColor; stroke-width: 2; opacity: .55; }
svg .grid { stroke: var(--rule); stroke-width: 1; opacity: 1; }
svg circle { fill: currentColor; }

.ramp {
  display: flex; align-content: start; flex-wrap: wrap; justify-content: space-between;
  width: 260px; margin-top: 8px; color: var(--faint); font-size: 12px;
}
.ramp div { width: 100%; height: 10px; border-radius: 5px; outline: 1px solid var(--rule); }
.heat {
  display: grid; grid-template-columns: auto 1fr auto; gap: 1px 8px;
  color: var(--faint); font-size: min(12px, var(--row) - 1px); line-height: var(--row);
}
.heat b { max-width: 22vw; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.heat b, .heat span { font-weight: 400; text-align: right; font-variant-numeric: tabular-nums; }
.heads { display: flex; }
.heads i { flex: 1; width: 0; font-style: normal; text-align: center; }
picture { position: relative; min-width: var(--pixels); }
picture img { display: block; width: 100%; height: var(--row); image-rendering: pixelated; }
picture::after {
  content: ""; position: absolute; inset: 0;
  background: linear-gradient(90deg, #fff4 1px, transparent 0) 0 / calc(100% / var(--heads));
}

.advice { margin-top: 14px; padding-left: 14px; border-left: 3px solid var(--rule); }
.advice h3 { margin: 0; }
.advice pre { margin: 6px 0; }
.advice code { color: var(--text); }
summary { margin-top: 4px; color: var(--s0); font-size: 14px; cursor: pointer; }

table { width: 100%; margin-top: 10px; border-collapse: collapse; font-size: 13px; }
th, td { padding: 5px 18px 5px 0; text-align: left; white-space: nowrap; }
th { color: var(--faint); font-weight: 500; }
td { border-top: 1px solid var(--rule); font-variant-numeric: tabular-nums; }
td:last-child { min-width: 240px; color: var(--faint); white-space: normal; }
.number { text-align: right; }
.flags { color: var(--warn); }

@media (max-width: 700px) {
  body { padding: 18px 8px; }
  section, dl div { padding: 12px; }
  dl { gap: 8px; }
  h1, dd { font-size: 21px; }
  .ramp { width: 100%; }
  td:first-child { min-width: 160px; font-size: 12px; white-space: normal; overflow-wrap: anywhere; }
  th, td { padding-right: 12px; }
  .heat { column-gap: 4px; }
  picture { min-width: min(var(--pixels), 256px); }
}
)css";

} // namespace attnquant::detail
