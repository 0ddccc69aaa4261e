#include "Rewrite/Names.h"

#include "Rewrite/Spelling.h"

namespace attnquant {
namespace {

/// One wrapped expression, which may serve several sites and run several times.
struct Point {
  Role Is = Query;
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
  std::vector<const Class *> Family = All.bases(Owner);
  llvm::append_range(Family, All.descendants(Owner));
  Family.push_back(&Owner);
  for (const Class *C : Family)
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
  std::vector<std::string> names() const;

private:
  Point &point(const Wrap &W) {
    return Points[{W.In->Code->File->path(), W.Bytes}];
  }
  bool fits(const Point &P, const std::string &Name) const;

  const Class &Owner;
  std::set<std::string> Taken;
  std::map<std::pair<std::string, Range>, Point> Points;
  std::map<std::string, std::vector<const Point *>> Users;
  std::set<std::pair<unsigned, Role>> Given;
};

Namer::Namer(const Index &All, const Class &Owner,
             llvm::ArrayRef<FoundSite *> Sites,
             std::set<std::string> TakenByBases)
    : Owner(Owner), Taken(std::move(TakenByBases)) {
  addSpelledNames(All, Owner, Taken);
  std::set<const Node *> Calls;
  for (const FoundSite *S : Sites)
    for (const Wraps &Run : S->Runs)
      for (Role R : Roles) {
        if (Run[R].Owner != &Owner)
          continue;
        Point &P = point(Run[R]);
        if (P.Guards.empty() && Run[R].IsPresent)
          Users[P.Name = Run[R].Name].push_back(&P);
        P.Is = R;
        P.Guards.push_back(Run[R].When);
        Calls.insert(Run[R].Call);
      }
  // A quantizer that is called on something else is not free. One that only
  // inactive code calls is.
  for (const Function *F : All.methods(Owner))
    F->forEachNode([&](const Node &N) {
      if (N.Kind == Node::Quantize && !Calls.contains(&N) &&
          !Users.contains(N.Children[0].Name))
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

void Namer::name(FoundSite &S) {
  const Wraps &First = S.Runs.front();
  unsigned Set = 0;
  while (!llvm::all_of(First, [&](const Wrap &W) {
    const Point &P = point(W);
    return !P.Name.empty() || W.IsPresent || W.Owner != &Owner ||
           fits(P, quantizerName(Set, roleName(P.Is)));
  }))
    ++Set;
  for (Role R : Roles) {
    if (First[R].IsPresent || First[R].Owner != &Owner)
      continue;
    Point &P = point(First[R]);
    if (P.Name.empty()) {
      Users[P.Name = quantizerName(Set, roleName(R))].push_back(&P);
      Given.emplace(Set, R);
    }
    S.Runs.front()[R].Name = S.Report.Operands[R].Quantizer = P.Name;
  }
}

std::vector<std::string> Namer::names() const {
  std::vector<std::string> Names;
  for (auto [Set, R] : Given)
    Names.push_back(quantizerName(Set, roleName(R)));
  return Names;
}

} // namespace

std::vector<std::string> nameQuantizers(const Index &All, const Class &Owner,
                                        llvm::ArrayRef<FoundSite *> Sites,
                                        std::set<std::string> Taken) {
  Namer Names(All, Owner, Sites, std::move(Taken));
  for (FoundSite *S : Sites)
    Names.name(*S);
  return Names.names();
}

} // namespace attnquant
