#include "compare/page/heat_map.h"

#include "base/format.h"
#include "compare/page/markup.h"
#include "io/yaml_library.h"
#include "measure/channels.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace attnquant::detail {
namespace {

/// 0xRRGGBB for half the median range, and for each doubling up to 16 times it.
/// They get lighter throughout, so the order needs no colour vision.
constexpr std::array<uint32_t, 6> kHeatColours = {
    0x111a36, 0x27448c, 0x9a55b4, 0xf2705e, 0xfdbb45, 0xf4f13a};
constexpr uint32_t kShadesPerDoubling = 6;
constexpr uint32_t kShades = (kHeatColours.size() - 1) * kShadesPerDoubling + 1;

/// A browser that shrinks an image drops pixels, and with them outliers. So no
/// strip has more pixels than it has room for.
constexpr size_t kWidePixels = 1024;
constexpr size_t kPhonePixels = 256;

uint32_t shade_colour(uint32_t shade) {
  const size_t below = shade / kShadesPerDoubling;
  const size_t above = std::min(below + 1, kHeatColours.size() - 1);
  const uint32_t weight = shade % kShadesPerDoubling;
  uint32_t colour = 0;
  for (const int shift : {0, 8, 16}) {
    const uint32_t mixed =
        (kHeatColours[below] >> shift & 0xff) * (kShadesPerDoubling - weight) +
        (kHeatColours[above] >> shift & 0xff) * weight;
    colour |= mixed / kShadesPerDoubling << shift;
  }
  return colour;
}

/// Each pixel shows the largest of its channels.
std::vector<uint8_t> shades_of(
    const std::vector<double>& amax, double typical, size_t max_pixels) {
  std::vector<uint8_t> shades(std::min(amax.size(), max_pixels));
  for (size_t i = 0; i < amax.size(); ++i) {
    const double doublings = amax[i] > 0 ? std::log2(2 * amax[i] / typical) : 0;
    const double shade = std::clamp<double>(
        std::round(doublings * kShadesPerDoubling), 0, kShades - 1);
    uint8_t& pixel = shades[i * shades.size() / amax.size()];
    pixel = std::max(pixel, static_cast<uint8_t>(shade));
  }
  return shades;
}

/// One row of pixels as a BMP with a palette: a byte for each channel, where
/// an element would take fifty.
std::string strip_image(std::vector<uint8_t> shades) {
  const auto width = static_cast<uint32_t>(shades.size());
  shades.resize((shades.size() + 3) / 4 * 4);
  const auto row_bytes = static_cast<uint32_t>(shades.size());
  constexpr uint32_t kInfoBytes = 40;
  constexpr uint32_t kPixelOffset = 14 + kInfoBytes + 4 * kShades;
  constexpr uint32_t kOnePlaneOfBytes = 8 << 16 | 1;
  std::vector<uint32_t> words = {kPixelOffset + row_bytes, 0, kPixelOffset};
  words.insert(
      words.end(),
      {kInfoBytes, width, 1, kOnePlaneOfBytes, 0, row_bytes, 0, 0, kShades, 0});
  for (uint32_t shade = 0; shade < kShades; ++shade) {
    words.push_back(shade_colour(shade));
  }
  std::vector<uint8_t> file = {'B', 'M'};
  for (const uint32_t word : words) {
    for (const int shift : {0, 8, 16, 24}) {
      file.push_back(static_cast<uint8_t>(word >> shift));
    }
  }
  file.insert(file.end(), shades.begin(), shades.end());
  std::string text((file.size() + 2) / 3 * 4, '\0');
  yaml::encode_base64(file, text.data());
  return "data:image/bmp;base64," + text;
}

std::string heat_row(const ChannelRanges& row, const std::string& label) {
  std::vector<double> used = row.amax;
  std::erase(used, 0);
  const double typical = used.empty() ? 0 : median(std::move(used));
  const auto largest = std::ranges::max_element(row.amax);
  const int64_t index = largest - row.amax.begin();
  const int64_t width = std::ssize(row.amax) / row.heads;
  const std::string title = formatted(
      "{}: median {:.3g}, largest {:.3g} in {}channel {}",
      html_text(row.name),
      typical,
      *largest,
      row.heads > 1 ? formatted("head {} ", index / width) : "",
      index % width);
  const std::string phone =
      row.amax.size() <= kPhonePixels
          ? ""
          : formatted(
                R"html(<source media="(max-width: 700px)" srcset="{}">)html",
                strip_image(shades_of(row.amax, typical, kPhonePixels)));
  return formatted(
      R"(<b>{}</b><picture title="{}" style="--heads:{};--pixels:{}px">{})"
      R"(<img alt="" src="{}"></picture><span>{:.3g}</span>)"
      "\n",
      html_text(label),
      title,
      row.heads,
      std::min(row.amax.size(), kWidePixels),
      phone,
      strip_image(shades_of(row.amax, typical, kWidePixels)),
      *largest);
}

/// Empty unless every row has the same heads.
std::string head_labels(const std::vector<ChannelRanges>& rows) {
  const int64_t heads = rows.front().heads;
  if (heads == 1 || std::ranges::count(rows, heads, &ChannelRanges::heads) !=
                        std::ssize(rows)) {
    return {};
  }
  const int64_t stride = (heads - 1) / 16 + 1;
  std::string labels;
  for (int64_t head = 0; head < heads; ++head) {
    labels += head % stride == 0 ? formatted("<i>{}</i>", head) : "<i></i>";
  }
  return labels;
}

} // namespace

std::string heat_map(
    std::string_view title, const std::vector<ChannelRanges>& rows) {
  if (rows.empty()) {
    return {};
  }
  std::vector<std::string> names;
  names.reserve(rows.size());
  for (const ChannelRanges& row : rows) {
    names.push_back(row.name);
  }
  const std::vector<std::string> labels = short_labels(std::move(names));
  const std::string heads = head_labels(rows);
  std::string html = formatted(
      R"(<h3>{} <small>layers down, {} across</small></h3>
<div class="scroll"><div class="heat" style="--row:{}px">
<b></b><div class="heads">{}</div><span>max</span>
)",
      title,
      heads.empty() ? "channels" : "heads and their channels",
      std::clamp<size_t>(360 / rows.size(), 11, 20),
      heads);
  for (size_t i = 0; i < rows.size(); ++i) {
    html += heat_row(rows[i], labels[i]);
  }
  return html + "</div></div>\n";
}

std::string heat_map_legend() {
  std::string stops;
  std::string labels;
  for (size_t i = 0; i < kHeatColours.size(); ++i) {
    stops += formatted(",#{:06x}", kHeatColours[i]);
    labels += formatted("<span>{}&times;</span>", (1 << i) / 2.0);
  }
  return formatted(
      R"html(<div class="ramp"><div style="background:linear-gradient(90deg{})"></div>{}</div>
)html",
      stops,
      labels);
}

} // namespace attnquant::detail
