#include "Annotate/Audit.h"

#include "Annotate/Pack.h"
#include "Match/Upstream.h"

#include "llvm/ADT/SetVector.h"

#include <fmt/format.h>

namespace attnquant {

namespace finding {
constexpr FindingKind WrapMismatch{
    "wrap-mismatch", Severity::Warning,
    "correct the call, or run with --revert and then again without it"};
} // namespace finding

namespace {

bool isAdded(const Subject &S, const Value &Call) {
  const Class *Here = S.All.ownerOf(*Call.In->Code);
  return Here && S.AddedMember(*Here, Call.Syntax->Children[0].Name);
}

std::optional<Finding> auditRole(const Value &Call, Role R) {
  std::optional<std::string> Name = quantizerName(Call);
  if (!Name || hasRole(Call, R))
    return std::nullopt;
  bool IsTraded =
      llvm::any_of(Roles, [&](Role Other) { return hasRole(Call, Other); });
  return Finding{
      finding::WrapMismatch, Call.place(),
      fmt::format(
          "{} passes '{}', {}", roleName(R), *Name,
          IsTraded ? "the quantizer of another role"
                   : "which presets do not match: its name does not end in '" +
                         memberName(R) + "'")};
}

std::optional<Finding> auditLayout(const Value &Call,
                                   const std::set<Axes> &Possible) {
  const Value *Argument = Call.input(2);
  Layout Given = describePresent(Call).Axes;
  if ((Argument && Argument->Kind != Op::String) || Given.fits(Possible))
    return std::nullopt;
  auto Spell = [](const Layout &L) {
    return L.argument().empty() ? "\"...td\"" : '"' + L.argument() + '"';
  };
  std::optional<Layout> Expected = summarize(Possible);
  return Finding{
      finding::WrapMismatch, Call.place(),
      fmt::format("this call takes the layout to be {}, but {}", Spell(Given),
                  Expected ? "the tensor has " + Spell(*Expected)
                           : "that depends on the way through the code")};
}

/// On some path, the tensor has passed this quantizer already.
std::optional<Finding> auditRepeat(const Value &Call) {
  constexpr size_t MaxVisits = 128;
  llvm::SmallSetVector<const Value *, 16> Reached;
  Reached.insert(Call.input(0));
  for (size_t I = 0; I < Reached.size() && I < MaxVisits; ++I) {
    const Value &At = *Reached[I];
    if (isOperandQuantizer(At) && At.input(1) == Call.input(1) &&
        !areExclusive(At.When, Call.When))
      return Finding{finding::WrapMismatch,
                     Call.place(),
                     "this tensor has passed the same quantizer already",
                     {{At.place(), "the first call is here"}}};
    if (const Value *Input = movedInput(At))
      Reached.insert(Input);
    else if (At.Kind == Op::Phi)
      Reached.insert(At.Inputs.begin(), At.Inputs.end());
  }
  return std::nullopt;
}

/// A run that did not see this caller may have rewritten its helper.
void auditHelper(Subject &S, const Match &M) {
  if (!isHeldByHelper(M))
    return;
  const Value *Call = findQuantizer(M.Operands[Key].value());
  const Value *Earlier = findQuantizer(*Call->input(0));
  if (Earlier && Earlier->In->Code != Call->In->Code && S.owns(Earlier->In))
    S.Findings.push_back({finding::WrapMismatch,
                          Earlier->place(),
                          "this tensor passes a quantizer of the helper too",
                          {{Call->place(), "the second call is here"}}});
}

/// One call of a quantizer, however often it runs.
struct Caller {
  const Value *Call = nullptr;
  std::vector<const Guard *> Guards;
  std::set<const Match *> Sites;
};

class Auditor {
public:
  explicit Auditor(Subject &S);

  void auditSite(Proposal &P) const;
  void auditLookAlike(const Flow &Way) const;

private:
  const Caller *findRival(const Value &Call) const;

  Subject &S;
  /// By quantizer.
  llvm::DenseMap<const Value *, std::map<Place, Caller>> Callers;
};

Auditor::Auditor(Subject &S) : S(S) {
  for (const Match &M : S.Attention.Found)
    for (Role R : Roles)
      if (const Use &U = M.Operands[R]; U.Product)
        for (const Value *Call : findQuantizers(U.value(), R)) {
          Caller &C = Callers[Call->input(1)][Call->place()];
          C.Call = Call;
          C.Guards.push_back(U.Product->When);
          C.Sites.insert(&M);
        }
}

/// An earlier call of the same quantizer, for another site that runs too.
const Caller *Auditor::findRival(const Value &Call) const {
  const std::map<Place, Caller> &All = Callers.find(Call.input(1))->second;
  const Caller &Own = All.at(Call.place());
  // Code that some flags leave out may have been given the set of another arm.
  auto IsConditional = [&](const Caller &C) {
    auto Regions = S.All.Code.Inactive.find(C.Call->In->Code->File->path());
    return Regions != S.All.Code.Inactive.end() &&
           llvm::any_of(Regions->second, [&](Range R) {
             return R.contains(C.Call->Syntax->Offset);
           });
  };
  for (const Caller &Other : llvm::make_second_range(All)) {
    if (&Other == &Own)
      break;
    if (llvm::none_of(
            Own.Sites,
            [&](const Match *M) { return Other.Sites.contains(M); }) &&
        !areExclusive(Own.Guards, Other.Guards) && !IsConditional(Own) &&
        !IsConditional(Other) &&
        !areAlternatives(S, **Own.Sites.begin(), **Other.Sites.begin()))
      return &Other;
  }
  return nullptr;
}

void Auditor::auditSite(Proposal &P) const {
  bool IsShared = false;
  for (Role R : Roles) {
    const Use &U = P.Attention->Operands[R];
    llvm::SmallVector<const Value *> Calls = findQuantizers(U.value(), R);
    if (Calls.empty())
      continue;
    AxesByValue Upstream;
    if (!U.Layout.empty() && !isDead(U.Product->When))
      Upstream = traceAxes(U, /*PassesScales=*/true);
    for (const Value *Call : Calls) {
      // Where k and v share a tensor, only the routes tell their calls apart.
      if (S.CacheLayouts.contains(Call) && !hasRole(*Call, R))
        continue;
      std::optional<Finding> Problem = auditRole(*Call, R);
      if (!Problem)
        Problem = auditRepeat(*Call);
      if (!Problem)
        Problem = auditLayout(*Call, S.CacheLayouts.contains(Call)
                                         ? S.CacheLayouts.at(Call)
                                         : Upstream[Call]);
      // Quantizers of the user's own may be shared on purpose.
      if (const Caller *Rival = findRival(*Call);
          Rival && !Problem && isAdded(S, *Call) &&
          !std::exchange(IsShared, true))
        Problem = {
            finding::WrapMismatch,
            Call->place(),
            fmt::format("two sites that both run share '{}', and so one range",
                        Call->Syntax->Children[0].Name),
            {{Rival->Call->place(), "the other site is here"}}};
      if (Problem)
        P.Findings.push_back(std::move(*Problem));
    }
  }
}

void Auditor::auditLookAlike(const Flow &Way) const {
  bool HasWeight =
      Way.Score->input(0)->IsWeight || Way.Score->input(1)->IsWeight;
  if (!S.owns(Way) || !(onlyScales(Way) || HasWeight))
    return;
  for (const Value *Call : findQuantizers(Way.values(), Val))
    if (isAdded(S, *Call) && !Callers.contains(Call->input(1)) &&
        !S.All.Code.isSuppressed(*Call->In->Code->File, Call->Syntax->Offset))
      S.Findings.push_back(
          {finding::WrapMismatch,
           Call->place(),
           "this is wrapped as attention, but is none",
           {{Way.Score->place(), "the first product is here"}}});
}

} // namespace

std::optional<Finding> auditLayout(const Value &Call, const Layout &Expected) {
  std::vector<Axes> Possible = expandPattern(Expected.Pattern, Call.Rank);
  return auditLayout(Call, std::set(Possible.begin(), Possible.end()));
}

Finding describeMismatch(Place Where, std::string Message) {
  return {finding::WrapMismatch, std::move(Where), std::move(Message)};
}

void auditWraps(Subject &S) {
  Auditor Audit(S);
  for (Proposal &P : S.Sites)
    if (P.Attention && !P.Operands.empty())
      Audit.auditSite(P);
  for (const Match &M : S.Attention.Found)
    auditHelper(S, M);
  for (const Match &M : S.Attention.Retired)
    Audit.auditLookAlike(M.Way);
}

std::optional<Match> acceptHandWraps(const Subject &S, const Match &M) {
  if (!M.Problem)
    return std::nullopt;
  auto Passes = [&](const Use &U, Role R) {
    llvm::SmallVector<const Value *> Calls = findQuantizers(U.value(), R);
    return !Calls.empty() && !isAdded(S, *Calls.front()) &&
           (!quantizerName(*Calls.front()) || hasRole(*Calls.front(), R));
  };
  for (unsigned Keys : {1, 0}) {
    Match Accepted{M.Way,
                   {Use{M.Way.Score, 1 - Keys}, Use{M.Way.Score, Keys},
                    Use{M.Way.Context, M.Way.Side == 0}}};
    Accepted.Way.Sum.KeySide = Keys;
    if (llvm::all_of(Roles,
                     [&](Role R) { return Passes(Accepted.Operands[R], R); }))
      return Accepted;
  }
  return std::nullopt;
}

} // namespace attnquant
