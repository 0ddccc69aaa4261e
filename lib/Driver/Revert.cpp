#include "Driver/Revert.h"

#include "Base/Known.h"
#include "Plan/Revert.h"

using namespace llvm;

namespace attnquant::driver {

static FileSet filesOf(const Unit &Each) {
  FileSet Files = known(Each.Surveyed).Files;
  if (Each.Scanned)
    Files.set_union(Each.Scanned->Users.Files);
  return Files;
}

Plan revert(const Session &Run, UnitSet &Units, const PlanOptions &Rules) {
  Units.Related.surveyAll();
  FileSet Reached;
  auto View = Run.Files.open(realPath("."));
  for (const std::string &Name : Run.Asked.Files)
    if (const InputFile *File = Run.Files.read(*View, Name))
      Reached.insert(File);
  for (const Unit &Each : Units.All)
    if (Each.Selected || Each.Wanted)
      Reached.set_union(filesOf(Each));
  Reached.remove_if([](const InputFile *File) {
    return !File->Text.contains("attnquant") &&
           !File->Text.contains("_quantizer");
  });

  // Any unit that sees a class may use its members.
  DenseMap<const InputFile *, FileRef> Texts;
  std::vector<UnitFiles> Involved;
  std::set<const SourceFile *> Chosen;
  for (const Unit &Each : Units.All) {
    FileSet Files = filesOf(Each);
    if (none_of(Files,
                [&](const InputFile *File) { return Reached.contains(File); }))
      continue;
    UnitFiles &Own = Involved.emplace_back();
    for (const InputFile *File : Files) {
      FileRef &Text = Texts[File];
      if (!Text)
        Text = std::make_shared<SourceFile>(File->Path, File->Text.str());
      Own.push_back(Text);
      if (Reached.contains(File))
        Chosen.insert(Text.get());
    }
  }
  return planRevert(Involved, Chosen, Rules);
}

} // namespace attnquant::driver
