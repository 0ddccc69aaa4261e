// Which classes the code of all units relies on having no more members.

#ifndef ATTNQUANT_SYNTAX_RELIANCE_H
#define ATTNQUANT_SYNTAX_RELIANCE_H

#include "Syntax/Index.h"

namespace attnquant {

class Reliance {
public:
  explicit Reliance(const Index &All);

  /// A use that quantizers in the class would change, if there is one.
  std::optional<Note> on(const Class &C) const;

  /// What other units may add to the answer.
  std::vector<const Declaration *> WantedCallers, WantedDefinitions;

private:
  void spread(const ChildUse &Use);

  const Index &All;
  std::map<const Class *, Note> ByClass;
  std::optional<Note> OnEveryModule;
  std::set<Modules> Reached;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_RELIANCE_H
