#include "Driver/Units.h"

#include "Base/Known.h"

#include "clang/Driver/Options.h"

#include <fmt/format.h>

#include <set>

using namespace llvm;
using namespace clang::driver::options;

namespace attnquant::driver {

/// The source, with its macros, include folders and standard.
static std::vector<std::string> reading(const Command &How) {
  std::vector<std::string> Words = {How.File};
  opt::InputArgList Flags = How.flags();
  for (const opt::Arg *Flag :
       Flags.filtered(OPT_D, OPT_U, OPT_I, OPT_iquote, OPT_include, OPT_Xclang,
                      OPT_std_EQ))
    Words.push_back(Flag->getAsString(Flags));
  return Words;
}

/// A source that is listed twice counts twice only if it may read
/// differently.
UnitSet::UnitSet(const Session &Run)
    : Related(All, Run.Files, Run.Threads, Run.Scope.root()), Run(Run) {
  std::set<std::vector<std::string>> Readings;
  for (bool Mirrored : {true, false})
    for (const Command &How : Run.Database.listed())
      if (How.Kind == Language::Cxx && Run.isMirrored(How) == Mirrored &&
          (!Run.forCMake() ||
           is_contained(Run.Asked.CMakeTargets, How.Target)) &&
          Readings.insert(reading(How)).second)
        add(How);
}

/// A build runs the tool after every edit, and its compiler will report a
/// missing header anyway, so there the survey is enough to pass a unit over.
bool UnitSet::needsScan(const Unit &Each) const {
  if (!Run.Asked.Files.empty() ||
      (!Run.forCMake() && !Run.Scope.isExcluded(Each.How.File)))
    return true;
  return any_of(
             Each.How.flags().getAllArgValues(OPT_D),
             [&](StringRef Macro) { return Run.Files.mayHoldSites(Macro); }) ||
         any_of(known(Each.Surveyed).Files, [&](const InputFile *File) {
           return File->MayHoldAttention && !Run.Scope.isExcluded(File->Path);
         });
}

void UnitSet::scanSelected() {
  std::vector<Unit *> Batch;
  for (Unit &Each : All)
    if (Each.Selected && !Each.Scanned && needsScan(Each))
      Batch.push_back(&Each);
  Run.Threads.forEach("scanning", Batch.size(), [&](size_t I) {
    Batch[I]->Scanned = scan(Batch[I]->How, Run.Files, FindPrefix::IfAttention);
  });
  // Guessed flags may well miss the headers of an unrelated file.
  for (Unit *Each : Batch)
    Each->Wanted |= known(Each->Scanned).MayHoldAttention ||
                    (known(Each->Scanned).Errors && !Each->How.Guessed);
}

bool UnitSet::want(const InputFile &File) {
  bool Picked = false;
  for (Unit *Each : Related.includers(File)) {
    bool IsItself = Each->How.File == File.Path;
    if (Picked && !IsItself)
      break;
    if (!Each->Scanned)
      Each->Scanned = scan(Each->How, Run.Files, FindPrefix::Always);
    if (IsItself || Each->Scanned->Users.Files.contains(&File))
      Picked = Each->Wanted = true;
  }
  return Picked;
}

void UnitSet::noteSkipped(StringRef Path, std::string_view Reason) const {
  Run.Threads.say(fmt::format("{}: note: skipped, because {}\n",
                              shorten(Path, realPath(".")), Reason));
}

Unit &UnitSet::add(Command How) {
  Unit &New = All.emplace_back(Unit{std::move(How)});
  ByFile[New.How.File].push_back(&New);
  return New;
}

} // namespace attnquant::driver
