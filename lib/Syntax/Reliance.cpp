#include "Syntax/Reliance.h"

namespace attnquant {

Reliance::Reliance(const Index &All) : All(All) {
  const ClassUses &Uses = All.Code.Uses;
  for (const auto &[Id, Use] : Uses.PlainData)
    ByClass.try_emplace(All.find(Id), Use);
  for (const ChildUse &Use : Uses.Children) {
    bool Notices = Use.Callbacks.empty();
    for (const Declaration &Callback : Use.Callbacks) {
      WantedDefinitions.push_back(&Callback);
      std::vector<const Function *> Bodies = All.Code.definitions(Callback.Id);
      Notices |= Bodies.empty() || llvm::any_of(Bodies, [&](const Function *F) {
                   return !Uses.IgnoreQuantizers.contains(F->Decl.Id);
                 });
    }
    if (Notices)
      spread(Use);
  }
}

void Reliance::spread(const ChildUse &Use) {
  const auto &Flows = All.Code.Uses.Flows;
  std::vector<Modules> Pending = {Use.Of};
  auto Follow = [&](const std::set<Modules> &Targets, bool WithSubmodules) {
    for (const Modules &Each : Targets)
      Pending.emplace_back(Each).WithSubmodules |= WithSubmodules;
  };
  auto FollowSubmodules = [&](const Modules &Parent) {
    if (auto Found = Flows.find(Parent); Found != Flows.end())
      Follow(Found->second, true);
  };
  Note Why{Use.Where, "its children are used by position or count here, and "
                      "quantizers would be among them"};

  while (!Pending.empty()) {
    auto [At, IsNew] = Reached.insert(Pending.back());
    Pending.pop_back();
    const Modules &Next = *At;
    if (!IsNew || (Next.Kind == Modules::Container && !Next.WithSubmodules))
      continue;
    if (Next.Kind == Modules::Passed) {
      WantedCallers.push_back(&Next.Callee);
      // A free function may be declared in more than one place.
      const std::string &Usr = Next.Callee.Id.Usr;
      for (auto Flow =
               Flows.lower_bound({Modules::Passed, {}, {{Usr, ""}, "", ""}});
           Flow != Flows.end() && Flow->first.Callee.Id.Usr == Usr; ++Flow)
        if (Flow->first.Parameter == Next.Parameter)
          Follow(Flow->second, Next.WithSubmodules);
    } else if (Next.Kind != Modules::OfClass) {
      OnEveryModule = OnEveryModule.value_or(Note{
          Use.Where, "the children of a module that may be this one are used "
                     "by position or count here"});
    } else if (const Class *C = All.find(Next.Class)) {
      for (const Class *Relative : All.family(*C)) {
        if (Relative->mayBeModule())
          ByClass.try_emplace(Relative, Why);
        if (!Next.WithSubmodules)
          continue;
        FollowSubmodules({Modules::OfClass, Relative->Id});
        for (const Declaration &Method : Relative->Methods)
          WantedDefinitions.push_back(&Method);
      }
      // Those that were registered with a module of unknown type.
      if (Next.WithSubmodules)
        FollowSubmodules({Modules::Any});
    }
  }
}

std::optional<Note> Reliance::on(const Class &C) const {
  if (auto Found = ByClass.find(&C); Found != ByClass.end())
    return Found->second;
  return C.mayBeModule() ? OnEveryModule : std::nullopt;
}

} // namespace attnquant
