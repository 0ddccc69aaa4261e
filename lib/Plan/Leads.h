// Collects the definitions and callers that other translation units may hold.

#ifndef ATTNQUANT_PLAN_LEADS_H
#define ATTNQUANT_PLAN_LEADS_H

#include "Syntax/Index.h"

namespace attnquant {

class Leads {
public:
  explicit Leads(const Index &All) : All(All) {}

  void addDefinition(const Declaration &Of) {
    if (All.Code.definitions(Of.Id).empty())
      Found.insert(
          {Lead::Wants::Definition, Of.Name, Of.Class, Of.Id.DeclaredIn});
  }
  void addCallers(const Declaration &Of) {
    Found.insert({Lead::Wants::Callers, Of.Name, Of.Class, Of.Id.DeclaredIn});
  }
  void addMethods(const Class &Of) {
    for (const Declaration &Method : Of.Methods)
      addDefinition(Method);
  }
  /// Everything that has to change with the class's members.
  void addOwner(const Class &Owner) {
    for (const Class *C : All.withDescendants(Owner))
      addMethods(*C);
    // Its reset() may be that of a class that derives from it.
    if (Owner.IsCloneable && Owner.IsTemplate)
      Found.insert({Lead::Wants::Callers, Owner.Name, "", Owner.File->path()});
  }

  std::vector<Lead> finish() const { return {Found.begin(), Found.end()}; }

private:
  const Index &All;
  std::set<Lead> Found;
};

} // namespace attnquant

#endif // ATTNQUANT_PLAN_LEADS_H
