#include "Base/Known.h"
#include "Driver/Select.h"

#include "llvm/Support/FileSystem.h"

using namespace llvm;

namespace attnquant::driver {

void selectListed(const Session &Run, UnitSet &Units) {
  for (const Command &How : Run.Database.listed())
    if (How.Kind == Language::Cuda && !Run.forCMake() &&
        !Run.Scope.isExcluded(How.File))
      Units.noteSkipped(How.File, NoCuda);
  if (Run.forCMake() || !Run.Asked.Excludes.empty())
    Units.Related.surveyAll();
  for (Unit &Each : Units.All) {
    Each.Selected = Run.forCMake() ? Run.isMirrored(Each.How)
                                   : sys::fs::exists(Each.How.File);
    if (!Run.forCMake() && !Each.Selected)
      Units.noteSkipped(Each.How.File, "it does not exist");
    if (Run.forCMake() && Each.Selected)
      for (const InputFile *File : known(Each.Surveyed).Files)
        Units.MirroredFiles.insert(File);
  }
  Units.scanSelected();
  // Attention that the target only links would otherwise go unmentioned.
  if (Run.forCMake())
    for (const InputFile *File :
         Units.Related.attentionFor(Units.MirroredFiles, Units.MirroredFiles))
      if (!Units.MirroredFiles.contains(File))
        Units.want(*File);
}

} // namespace attnquant::driver
