// Collects the definitions and callers that other translation units may hold.

#ifndef ATTNQUANT_PLAN_LEADS_H
#define ATTNQUANT_PLAN_LEADS_H

#include "Syntax/Reliance.h"

namespace attnquant {

class Leads {
public:
  explicit Leads(const Index &All) : All(All) {}

  void add(const std::set<Lead> &More) {
    Found.insert(More.begin(), More.end());
  }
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
  /// Everything that has to change with the class's members, or that they
  /// could change.
  void addOwner(const Class &Owner) {
    const std::string &Path = Owner.File->path();
    for (const Class *C : All.withDescendants(Owner)) {
      addMethods(*C);
      // It may share its Module with a class that it has never heard of.
      if (Owner.mayBeModule() && (Owner.HasVirtualBase || Owner.HasUnknownBase))
        Found.insert({Lead::Wants::Callers, C->Name, "", C->File->path()});
    }
    // Its reset() may be that of a class that derives from it.
    if (Owner.IsCloneable && Owner.IsTemplate)
      Found.insert({Lead::Wants::Callers, Owner.Name, "", Path});
    if (!Owner.Quantizers.empty())
      return;
    if (Owner.IsPlain)
      Found.insert({Lead::Wants::Includers, "", "", Path});
    if (Owner.mayBeModule())
      Found.insert({Lead::Wants::ChildUses, "", "", Path});
    GainsChildren |= Owner.mayBeModule();
  }

  std::vector<Lead> finish() {
    if (GainsChildren) {
      Reliance Relied(All);
      for (const Declaration *Each : Relied.WantedCallers)
        addCallers(*Each);
      for (const Declaration *Each : Relied.WantedDefinitions)
        addDefinition(*Each);
    }
    return {Found.begin(), Found.end()};
  }

private:
  const Index &All;
  std::set<Lead> Found;
  bool GainsChildren = false;
};

} // namespace attnquant

#endif // ATTNQUANT_PLAN_LEADS_H
