#include "Annotate/Pack.h"

#include "Match/Upstream.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <fmt/format.h>

namespace attnquant {

namespace finding {
constexpr FindingKind NotPacked{
    "not-packed", Severity::Remark,
    "write the buffer as attnquant::packable(buffer) by hand, and give the k "
    "and v quantizers attnquant::Placement::kPacked"};
constexpr FindingKind SeparateOverloads{
    "separate-overloads", Severity::Remark,
    "calibrate through both, or revert and run with --pack, which gives them "
    "one set"};
} // namespace finding

Finding describeUnpacked(Place Where, const std::string &Why) {
  return {finding::NotPacked, std::move(Where),
          "this cache stays in floats: " + Why};
}

static bool isView(const Node &N) {
  return N.Kind == Node::Library && has(lookupOp(N.Name).Kind, trait::View);
}

/// The expression that a write's chain of views starts from, if this step of it
/// is the first.
static std::pair<const Frame *, const Node *> rootOf(const Value &Write) {
  const Value &Step = Write.View ? *Write.View : Write;
  if (Step.Syntax->Kind != Node::Library || Step.Syntax->Children.empty() ||
      isView(Step.Syntax->Children[0]))
    return {};
  const Value *Base = Step.input(0);
  while (isAlias(Base->Kind))
    Base = Base->input(0);
  bool IsViewInSight = Step.Syntax->Children[0].Kind == Node::Variable &&
                       isView(*Base->Syntax) &&
                       Base->In->root() == Step.In->root();
  return {Step.In, IsViewInSight ? nullptr : &Step.Syntax->Children[0]};
}

/// The writes, and the views for the product that are taken before one of them.
static ValueList findBufferUses(const ValueSet &Written,
                                const ValueList &Operands) {
  ValueList Uses;
  llvm::DenseMap<const Frame *, unsigned> LastWrite;
  for (const Value *V : Written)
    if (V->Kind == Op::Write && joinsTokens(*V))
      LastWrite[Uses.emplace_back(V)->In->root()] = V->Id;
  llvm::SmallSetVector<const Value *, 16> Reached(Operands.begin(),
                                                  Operands.end());
  for (size_t I = 0; I < Reached.size(); ++I) {
    const Value &V = *Reached[I];
    if (!V.In || joinsTokens(V) || isOperandQuantizer(V))
      continue;
    Reached.set_union(tokenSources(V));
    const Value *Buffer = isView(*V.Syntax) ? V.input(0) : nullptr;
    if (Buffer && V.Id < LastWrite.lookup(V.In->root()) &&
        llvm::any_of(
            upstream(Buffer),
            [&](const Value *Earlier) {
              return Earlier->Kind == Op::Write ||
                     llvm::any_of(Written, [&](const Value *Write) {
                       return Write->Kind == Op::Write &&
                              Write->input(0) == Earlier;
                     });
            }))
      Uses.push_back(&V);
  }
  return Uses;
}

void addBuffers(const Subject &S, const ValueSet &Written,
                const ValueList &Operands, Proposal &P) {
  for (const Value *Write : findBufferUses(Written, Operands)) {
    auto [In, Root] = rootOf(*Write);
    if (!Root || Root->IsPackable)
      continue;
    const std::string &Path = In->Code->File->path();
    std::optional<std::string> Why = S.Options.WhyLocked(Path);
    if (Why)
      Why = Path + " " + *Why;
    else if (Root->Bytes.empty() || Root->InMacro || Root->Hazard ||
             !Root->mayBeTensor())
      Why = "the buffer is no expression of type Tensor where it is written";
    if (Why)
      P.Findings.push_back(describeUnpacked(In->place(*Root), *Why));
    else
      P.Packed.Buffers.emplace_back(In->Code->File.get(), Root->Bytes);
  }
}

/// The innermost overloaded method of the class that a site runs in.
static const Function *overloadAround(const Subject &S, const Match &M) {
  for (const Frame *In = commonFrame(M.Way); In; In = In->Caller)
    if (const Function *F = In->Code;
        S.All.classOf(*F) == S.Root && !F->IsConstructor &&
        llvm::any_of(S.All.methods(*S.Root), [&](const Function *Other) {
          return Other->Decl.Name == F->Decl.Name &&
                 Other->Decl.Id != F->Decl.Id;
        })) {
      // One that the other calls runs as part of it.
      for (const Frame *Outer = In->Caller; Outer; Outer = Outer->Caller)
        if (Outer->Code->Decl.Name == F->Decl.Name &&
            Outer->Code->Class == F->Class)
          F = Outer->Code;
      return F;
    }
  return nullptr;
}

/// The members that hold the layers and weights which project a site's keys.
static std::set<std::string> keyLayers(const Match &M) {
  constexpr size_t MaxVisits = 256;
  std::set<std::string> Names;
  llvm::SmallSetVector<const Value *, 16> Reached;
  Reached.insert(&M.Operands[Key].value());
  for (size_t I = 0; I < Reached.size() && I < MaxVisits; ++I) {
    const Value &V = *Reached[I];
    if (!V.In || V.In->root() != M.Way.Score->In->root() || !V.isActivation())
      continue;
    if (has(V.Kind, trait::Unmixed) || !takesValues(V.Kind))
      Reached.set_union(V.sources());
    else if (V.Syntax->Layer)
      Names.insert(V.Syntax->Layer->Name);
    else
      for (const Node &Operand : V.Syntax->Children)
        if (Operand.Kind == Node::Field)
          Names.insert(Operand.Name);
  }
  return Names;
}

bool areAlternatives(const Subject &S, const Match &A, const Match &B) {
  const Function *One = overloadAround(S, A), *Other = overloadAround(S, B);
  return One && Other && One->Decl.Name == Other->Decl.Name &&
         One->Decl.Id != Other->Decl.Id && keyLayers(A) == keyLayers(B);
}

void joinOverloads(Subject &S, const llvm::DenseSet<const Proposal *> &Cached) {
  // By name and layers: the sites of each overload.
  std::map<std::pair<std::string, std::set<std::string>>,
           llvm::MapVector<const Function *, std::vector<Proposal *>>>
      Groups;
  for (Proposal &P : S.Sites)
    if (P.Attention && !P.Operands.empty() &&
        (S.Options.Pack || !Cached.empty()))
      if (const Function *F = overloadAround(S, *P.Attention))
        Groups[{F->Decl.Name, keyLayers(*P.Attention)}][F].push_back(&P);

  for (auto &Overloads : llvm::make_second_range(Groups)) {
    const Proposal &First = *Overloads.front().second.front();
    for (auto [Arm, Sites] :
         llvm::enumerate(llvm::make_second_range(Overloads)))
      for (Proposal *P : Sites) {
        const Wrap &Q = P->Operands.front(), &FirstQ = First.Operands.front();
        bool StaysApart = Q.IsPresent ? S.Options.Pack && FirstQ.IsPresent &&
                                            Q.Name != FirstQ.Name
                                      : !S.Options.Pack;
        if (Arm > 0 && StaysApart &&
            (Cached.contains(P) || Cached.contains(&First)) &&
            Q.position() != FirstQ.position() &&
            !areExclusive(Q.When, FirstQ.When))
          P->Findings.push_back(
              {finding::SeparateOverloads,
               P->Report.Score,
               "this overload has quantizers of its own, so calibration "
               "through the other does not reach them",
               {{First.Report.Score, "the other is here"}}});
        if (S.Options.Pack && Overloads.size() > 1)
          for (Wrap &W : P->Operands)
            W.When = &S.Guards.emplace_back(Guard{
                W.When, First.Attention->Way.Score, static_cast<unsigned>(Arm),
                W.When ? W.When->Depth + 1 : 1, isDead(W.When)});
      }
  }
}

} // namespace attnquant
