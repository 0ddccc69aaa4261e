#include "compare/page/layer_chart.h"

#include "base/format.h"
#include "compare/page/markup.h"
#include "compare/wording.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace attnquant::detail {
namespace {

/// The style sheet has this many.
constexpr size_t kSeriesColours = 8;

/// "h.3" for "h.3.attn.k_bmm_quantizer". Without a number, the owner's name.
std::string layer_of(const std::string& name) {
  const size_t owner_end = name.rfind('.');
  if (owner_end == std::string::npos) {
    return "model";
  }
  const size_t digit = name.find_last_of("0123456789", owner_end);
  return name.substr(
      0, digit == std::string::npos ? owner_end : name.find('.', digit));
}

/// "attn" for "h.3.attn.k_bmm_quantizer". Empty if the layer is its owner.
std::string part_of(const std::string& name) {
  const size_t begin = layer_of(name).size() + 1;
  const size_t end = name.rfind('.');
  return end != std::string::npos && begin < end
             ? name.substr(begin, end - begin)
             : "";
}

/// "k" for "h.3.attn.k_bmm_quantizer".
std::string kind_of(const std::string& name) {
  std::string kind = name.substr(name.rfind('.') + 1);
  for (const std::string_view suffix : {"_quantizer", "_bmm"}) {
    if (kind.ends_with(suffix)) {
      kind.resize(kind.size() - suffix.size());
    }
  }
  return kind;
}

/// Appends `name` if it is new.
size_t position_in(std::vector<std::string>& names, const std::string& name) {
  const size_t position = std::ranges::find(names, name) - names.begin();
  if (position == names.size()) {
    names.push_back(name);
  }
  return position;
}

/// Coordinates are percentages, so the chart fits any width and its text keeps
/// its size.
class LayerChart {
 public:
  explicit LayerChart(const Findings& findings) {
    // A numbered part of a layer, such as "h.3.mlp.0", belongs to the layer.
    std::vector<std::string> attention_layers;
    std::vector<std::string> attention_parts;
    for (const ChannelRanges& key : findings.keys) {
      position_in(attention_layers, layer_of(key.name));
      position_in(attention_parts, part_of(key.name));
    }
    if (attention_parts.size() > 1) {
      named_parts_ = std::move(attention_parts);
    }
    for (const auto& [name, sqnr] : findings.median_sqnrs) {
      const auto holder =
          std::ranges::find_if(attention_layers, [&](const std::string& layer) {
            return name.starts_with(layer + '.');
          });
      if (!std::isnan(sqnr)) {
        add(holder == attention_layers.end() ? layer_of(name) : *holder,
            {name, sqnr});
      }
    }
    choose_scale();
  }

  std::string html() const {
    if (layers_.empty()) {
      return "<p>No quantizer rounded anything.</p>\n";
    }
    std::string legend;
    std::string plot = grid_lines() + layer_labels();
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      legend += formatted(
          R"(<span class="s{}"><i></i>{}</span>)",
          kind % kSeriesColours,
          html_text(kinds_[kind]));
      plot += series(kind);
    }
    return formatted(
        R"(<div class="legend">{}</div>
<div class="chart"><svg role="img" aria-label="Median SQNR by layer">
{}</svg></div>
)",
        legend,
        plot);
  }

 private:
  struct Point {
    std::string name;
    double sqnr;
  };

  void add(const std::string& layer, const Point& point) {
    std::string kind = kind_of(point.name);
    if (const std::string part = part_of(point.name);
        !part.empty() && std::ranges::count(named_parts_, part) > 0) {
      kind = part + ' ' + kind;
    }
    auto& points = points_[position_in(kinds_, kind)];
    Point& worst =
        points.emplace(position_in(layers_, layer), point).first->second;
    if (point.sqnr < worst.sqnr) {
      worst = point;
    }
  }

  void choose_scale() {
    std::vector<double> finite;
    for (const auto& [kind, points] : points_) {
      for (const auto& [layer, point] : points) {
        if (std::isfinite(point.sqnr)) {
          finite.push_back(point.sqnr);
        }
      }
    }
    const auto [lowest, highest] =
        std::ranges::minmax(finite.empty() ? std::vector{0.0} : finite);
    while (highest - lowest > 6 * step_) {
      step_ *= 2;
    }
    bottom_ = std::floor(lowest / step_) * step_;
    top_ = (std::floor(highest / step_) + 1) * step_;
  }

  double x(size_t layer) const {
    return 100 * (static_cast<double>(layer) + 0.5) /
           static_cast<double>(layers_.size());
  }
  double y(double sqnr) const {
    return 100 * (top_ - std::clamp(sqnr, bottom_, top_)) / (top_ - bottom_);
  }

  std::string grid_lines() const {
    std::string svg;
    for (double level = bottom_; level <= top_; level += step_) {
      svg += formatted(
          R"(<line class="grid" x2="100%" y1="{0:.1f}%" y2="{0:.1f}%"/>)"
          R"(<text x="-8" y="{0:.1f}%" dy="4" text-anchor="end">{1:.0f} dB</text>)"
          "\n",
          y(level),
          level);
    }
    return svg;
  }

  std::string layer_labels() const {
    // About as many as fit across a phone.
    constexpr size_t kCharacters = 44;
    const std::vector<std::string> labels = short_labels(layers_);
    const size_t width =
        std::ranges::max(labels, {}, &std::string::size).size() + 2;
    const size_t stride = (labels.size() * width - 1) / kCharacters + 1;
    std::string svg;
    for (size_t layer = 0; layer < labels.size(); layer += stride) {
      svg += formatted(
          R"(<text x="{:.2f}%" y="100%" dy="20" text-anchor="middle">{}</text>)",
          x(layer),
          html_text(labels[layer]));
    }
    return svg + '\n';
  }

  std::string series(size_t kind) const {
    std::string lines;
    std::string dots;
    const auto& points = points_.at(kind);
    for (const auto& [layer, point] : points) {
      if (const auto next = points.find(layer + 1); next != points.end()) {
        lines += formatted(
            R"(<line x1="{:.2f}%" y1="{:.1f}%" x2="{:.2f}%" y2="{:.1f}%"/>)",
            x(layer),
            y(point.sqnr),
            x(next->first),
            y(next->second.sqnr));
      }
      dots += formatted(
          R"(<circle cx="{:.2f}%" cy="{:.1f}%" r="{}"><title>{}: {} dB</title></circle>)",
          x(layer),
          y(point.sqnr),
          layers_.size() > 32 ? 2.5 : 4.5,
          html_text(point.name),
          decibel_text(point.sqnr));
    }
    return formatted(
        "<g class=\"s{}\">{}{}</g>\n", kind % kSeriesColours, lines, dots);
  }

  /// Several kinds of attention, such as self- and cross-attention, get series
  /// of their own.
  std::vector<std::string> named_parts_;
  std::vector<std::string> layers_;
  std::vector<std::string> kinds_;
  /// By kind and layer, the worst quantizer.
  std::map<size_t, std::map<size_t, Point>> points_;
  double bottom_ = 0;
  double top_ = 0;
  double step_ = 5;
};

} // namespace

std::string layer_chart(const Findings& findings) {
  return LayerChart(findings).html();
}

} // namespace attnquant::detail
