#include "Place/Layout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;

namespace attnquant {

/// What follows the leading batch and head axes.
static StringRef innerAxes(StringRef Pattern) {
  return Pattern.ltrim(".b").ltrim('h');
}

std::string Layout::argument() const {
  if (innerAxes(Pattern) == "td")
    return "";
  if (innerAxes(Pattern) == "dt")
    return "...dt";
  auto [Front, Back] = StringRef(Pattern).split('.');
  return Front == Pattern ? Pattern : (Front + "..." + Back).str();
}

static bool agree(StringRef Given, StringRef Labels) {
  bool HaveTokens = Given.contains('t') && Labels.contains('t');
  return std::ranges::equal(Given, Labels, [&](char A, char B) {
    return (A == 'd') == (B == 'd') &&
           (!HaveTokens || (A == 't') == (B == 't'));
  });
}

/// A rank above the usual counts only if no lower one has its channels last.
static size_t highestLikelyRank(const std::set<Axes> &Possible) {
  size_t Least = MaxRank;
  for (StringRef Labels : Possible)
    if (Labels.ends_with("d") && Labels.contains('t'))
      Least = std::min(Least, Labels.size());
  return std::max<size_t>(UsualMaxRank, Least);
}

bool Layout::fits(const std::set<Axes> &Possible) const {
  std::map<size_t, bool> ByRank;
  for (const Axes &Labels : Possible)
    ByRank.try_emplace(Labels.size(), true).first->second &=
        Labels == "d" ||
        llvm::any_of(expandPattern(Pattern, Labels.size()),
                     [&](const Axes &Given) { return agree(Given, Labels); });
  ByRank.erase(ByRank.upper_bound(highestLikelyRank(Possible)), ByRank.end());
  return ByRank.empty() ||
         llvm::is_contained(llvm::make_second_range(ByRank), true);
}

/// Of several batch axes, those after the tokens are heads; or else the last.
static std::string nameHeads(std::string Pattern) {
  size_t Leading = Pattern.find_first_not_of(".b");
  if (Leading != 0 && Leading != std::string::npos)
    std::replace(Pattern.begin() + Leading, Pattern.end(), BatchAxis, 'h');
  if (StringRef(Pattern).starts_with("bb") && !llvm::is_contained(Pattern, 'h'))
    Pattern[std::min(Leading, Pattern.size()) - 1] = 'h';
  return Pattern;
}

std::optional<Layout> summarize(const std::set<Axes> &Possible,
                                bool MayBeSingle) {
  if (Possible.empty())
    return std::nullopt;
  if (Possible.size() == 1)
    return Layout{nameHeads(*Possible.begin())};
  // Two ways through the code give one rank two layouts.
  std::map<size_t, std::pair<size_t, size_t>> ByRank;
  for (const Axes &Labels : Possible) {
    std::pair Places(Labels.find('t'), Labels.find('d'));
    if (ByRank.try_emplace(Labels.size(), Places).first->second != Places)
      return std::nullopt;
  }
  auto Tail = [](StringRef Labels) {
    Axes Rest = Labels.ltrim("bh").str();
    std::ranges::replace(Rest, 'h', BatchAxis);
    return Rest;
  };
  if (llvm::all_of(Possible, [&](StringRef Labels) {
        return Tail(Labels) == Tail(*Possible.begin());
      }))
    return Layout{nameHeads("." + Tail(*Possible.begin()))};
  auto Middle = [](StringRef Labels) {
    return Labels.consume_front("t") && Labels.consume_back("d") &&
           Labels.ltrim("bh").empty();
  };
  if (llvm::all_of(Possible, Middle))
    return Layout{"t.d"};

  // Positive axes at an unknown rank. The runtime takes the layout of the
  // tensor's rank, and refuses a rank that has none.
  std::map<size_t, std::string> Usual;
  for (StringRef Labels : Possible)
    if ((Labels.ends_with("d") || Labels.ends_with("dt")) &&
        (MayBeSingle || Labels.contains('t')))
      Usual[Labels.size()] = nameHeads(Labels.str());
  if (Usual.empty())
    return std::nullopt;
  auto ChannelsLast = llvm::find_if(
      Usual, [](const auto &Each) { return Each.second.ends_with('d'); });
  size_t Least =
      (ChannelsLast == Usual.end() ? Usual.begin() : ChannelsLast)->first;
  Usual.erase(Usual.upper_bound(std::max<size_t>(UsualMaxRank, Least)),
              Usual.end());
  auto Patterns = llvm::make_second_range(Usual);
  if (llvm::all_of(Patterns,
                   [](StringRef One) { return innerAxes(One) == "td"; }))
    return Layout{".td"};
  return Layout{llvm::join(Patterns, "|")};
}

} // namespace attnquant
