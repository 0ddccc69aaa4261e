#include "Plan/Names.h"

#include "Edit/Spelling.h"

namespace attnquant {
namespace {

/// One wrapped expression, which may serve several sites and run several times.
struct Point {
  std::string Name;
  std::vector<const Guard *> Guards;
};

bool excludeEachOther(const Point &A, const Point &B) {
  auto Covers = [](const Point &From, const Point &To) {
    return llvm::all_of(From.Guards, [&](const Guard *One) {
      return llvm::any_of(To.Guards, [&](const Guard *Other) {
        return areExclusive(One, Other);
      });
    });
  };
  return Covers(A, B) && Covers(B, A);
}

/// Every word that a new member must not clash with: members, locals and
/// registered names, in the whole family of classes.
void addSpelledNames(const Index &All, const Class &Owner,
                     std::set<std::string> &Taken) {
  for (const Class *C : All.family(Owner))
    All.forEachToken(*C, [&](const SourceFile &, const Token &T) {
      if (T.Kind != Token::Comment && T.Text.contains("_quantizer"))
        Taken.insert(T.Text.trim('"').str());
    });
  for (const std::string &Name : Owner.Quantizers)
    Taken.erase(Name);
}

class Namer {
public:
  Namer(const Index &All, const Class &Owner, llvm::ArrayRef<FoundSite *> Sites,
        std::set<std::string> TakenByBases);

  void name(FoundSite &S);
  std::vector<Member> members();

private:
  /// All the calls of one layer are one point.
  Point &point(const Wrap &W) {
    return Points[W.Needs.Label.empty()
                      ? W.position()
                      : Wrap::Position{W.Needs.Label, {}, false}];
  }
  bool fits(const Point &P, const std::string &Name) const;
  void give(Point &P, const std::string &Name);
  unsigned firstPossibleSet(const Wrap &W);
  unsigned chooseSet(llvm::ArrayRef<Wrap *> Own);

  const Class &Owner;
  std::set<std::string> Taken;
  std::map<Wrap::Position, Point> Points;
  std::map<std::string, std::vector<const Point *>> Users;
  /// By member: the sets before this one are in use or taken.
  std::map<std::string, unsigned> FirstFree;
  /// By condition: the first set that is used under it.
  llvm::DenseMap<const Value *, unsigned> FirstGuarded;
  std::vector<std::pair<unsigned, Member>> Given;
  /// By member. A site at the cache may share the set of one that has none.
  std::map<std::string, std::string> Arguments;
};

Namer::Namer(const Index &All, const Class &Owner,
             llvm::ArrayRef<FoundSite *> Sites,
             std::set<std::string> TakenByBases)
    : Owner(Owner), Taken(std::move(TakenByBases)) {
  addSpelledNames(All, Owner, Taken);
  for (const FoundSite *S : Sites)
    for (const Wraps &Run : S->Runs)
      for (const Wrap &W : Run) {
        if (W.Owner != &Owner)
          continue;
        Point &P = point(W);
        P.Guards.push_back(W.When);
        if (P.Name.empty() && W.IsPresent)
          give(P, W.Name);
      }
  // A quantizer that is called on something else is not free. One that only
  // inactive code calls is.
  for (const Function *F : All.methods(Owner))
    F->forEachNode([&](const Node &N) {
      if (N.Kind == Node::Quantize && !Users.contains(N.Children[0].Name))
        Taken.insert(N.Children[0].Name);
    });
}

bool Namer::fits(const Point &P, const std::string &Name) const {
  auto Others = Users.find(Name);
  return !Taken.contains(Name) &&
         (Others == Users.end() ||
          llvm::all_of(Others->second, [&](const Point *Other) {
            return excludeEachOther(P, *Other);
          }));
}

void Namer::give(Point &P, const std::string &Name) {
  Users[P.Name = Name].push_back(&P);
  unsigned Set = splitPrefix(Name).first;
  for (const Guard *When = P.Guards.front(); When; When = When->Outer) {
    unsigned &First =
        FirstGuarded.try_emplace(When->Condition, Set).first->second;
    First = std::min(First, Set);
  }
}

/// Saves trying every set for every site: one that is in use can be shared only
/// under a condition that its users are under too.
unsigned Namer::firstPossibleSet(const Wrap &W) {
  unsigned &Free = FirstFree[W.Needs.Name];
  while (Taken.contains(prefixed(Free, W.Needs.Name)) ||
         Users.contains(prefixed(Free, W.Needs.Name)))
    ++Free;
  unsigned Set = Free;
  for (const Guard *Each : point(W).Guards)
    for (const Guard *When = Each; When; When = When->Outer)
      if (auto At = FirstGuarded.find(When->Condition);
          At != FirstGuarded.end())
        Set = std::min(Set, At->second);
  return Set;
}

unsigned Namer::chooseSet(llvm::ArrayRef<Wrap *> Own) {
  // Operands that a later run adds to a site keep its prefix.
  unsigned Set = splitPrefix(point(*Own.front()).Name).first;
  for (const Wrap *W : Own)
    if (point(*W).Name.empty() && !W->IsPresent)
      Set = std::max(Set, firstPossibleSet(*W));
  while (!llvm::all_of(Own, [&](const Wrap *W) {
    const Point &P = point(*W);
    return !P.Name.empty() || W->IsPresent ||
           fits(P, prefixed(Set, W->Needs.Name));
  }))
    ++Set;
  return Set;
}

void Namer::name(FoundSite &S) {
  std::vector<Wrap *> Own;
  std::map<std::string, std::string> Shared;
  for (Wrap &W : S.Runs.front()) {
    if (W.Owner == &Owner)
      Own.push_back(&W);
    if (W.Owner == &Owner && !point(W).Name.empty())
      Shared.try_emplace(W.Needs.Name, point(W).Name);
  }
  unsigned Set = chooseSet(Own);
  for (Wrap *W : Own) {
    if (W->IsPresent)
      continue;
    // A site's wraps that ask for the same member get the same one.
    auto [Name, IsNew] =
        Shared.try_emplace(W->Needs.Name, prefixed(Set, W->Needs.Name));
    Point &P = point(*W);
    if (P.Name.empty())
      give(P, Name->second);
    W->Name = P.Name;
    if (IsNew && Users[P.Name].size() == 1)
      Given.emplace_back(Set, W->Needs).second.Name = P.Name;
    if (!W->Needs.Argument.empty())
      Arguments[P.Name] = W->Needs.Argument;
    for (Operand &O : S.Report.Operands)
      if (O.Role == W->Role)
        O.Quantizer = P.Name;
  }
}

std::vector<Member> Namer::members() {
  llvm::stable_sort(Given, llvm::less_first());
  auto Members = llvm::make_second_range(Given);
  for (Member &M : Members)
    M.Argument = Arguments[M.Name];
  return {Members.begin(), Members.end()};
}

} // namespace

std::vector<Member> nameQuantizers(const Index &All, const Class &Owner,
                                   llvm::ArrayRef<FoundSite *> Sites,
                                   std::set<std::string> Taken) {
  Namer Names(All, Owner, Sites, std::move(Taken));
  for (FoundSite *S : Sites)
    Names.name(*S);
  return Names.members();
}

} // namespace attnquant
