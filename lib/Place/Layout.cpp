#include "Place/Layout.h"

#include "llvm/ADT/STLExtras.h"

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

/// Of several batch axes, those after the tokens are heads; or else the last.
static std::string nameHeads(std::string Pattern) {
  size_t Leading = Pattern.find_first_not_of(".b");
  if (Leading != 0 && Leading != std::string::npos)
    std::replace(Pattern.begin() + Leading, Pattern.end(), BatchAxis, 'h');
  if (StringRef(Pattern).starts_with("bb") && !llvm::is_contained(Pattern, 'h'))
    Pattern[std::min(Leading, Pattern.size()) - 1] = 'h';
  return Pattern;
}

std::optional<Layout> summarize(const std::set<Axes> &Possible) {
  if (Possible.empty())
    return std::nullopt;
  if (Possible.size() == 1)
    return Layout{nameHeads(*Possible.begin())};
  auto Tail = [](StringRef Labels) { return Labels.ltrim(BatchAxis); };
  if (llvm::all_of(Possible, [&](StringRef Labels) {
        return Tail(Labels) == Tail(*Possible.begin());
      }))
    return Layout{nameHeads("." + Tail(*Possible.begin()).str())};
  auto Middle = [](StringRef Labels) {
    return Labels.consume_front("t") && Labels.consume_back("d") &&
           Labels.ltrim(BatchAxis).empty();
  };
  if (llvm::all_of(Possible, Middle))
    return Layout{"t.d"};

  // Positive axes at an unknown rank. Channels come last in nearly all code,
  // and the runtime refuses a tensor of another rank than the layout's.
  const Axes *Likeliest = nullptr;
  for (const Axes &Labels : Possible)
    if (Labels.ends_with('d') && llvm::is_contained(Labels, 't') &&
        (!Likeliest || Labels.size() < Likeliest->size()))
      Likeliest = &Labels;
  if (!Likeliest)
    return std::nullopt;
  return Layout{nameHeads(*Likeliest), innerAxes(*Likeliest) != "td"};
}

} // namespace attnquant
