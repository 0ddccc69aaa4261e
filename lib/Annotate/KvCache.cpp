#include "Annotate/KvCache.h"

#include "Match/Cache.h"
#include "Place/Helper.h"

#include "llvm/ADT/DenseSet.h"

#include <fmt/format.h>

namespace attnquant {

namespace finding {
constexpr FindingKind KvCache{
    "kv-cache", Severity::Remark,
    "to round each token once, revert and run with --kv-at=cache"};
constexpr FindingKind KvAtProduct{
    "kv-at-product", Severity::Remark,
    "to quantize at the cache, revert and wrap the new tokens by hand"};
constexpr FindingKind KvAtChanged{
    "kv-at-changed", Severity::Error,
    "run with --revert first, or keep the earlier --kv-at"};
} // namespace finding

namespace {

constexpr llvm::StringLiteral AtCache = "attnquant::Placement::kCache";

/// Why an operand stays at the product.
struct Doubt {
  std::string Why;
  const Value *At = nullptr;
};

class CachePlacer {
public:
  CachePlacer(const Subject &S, const Placer &AtProducts);

  /// Product is the operand's wrap as it stands.
  std::variant<Wraps, Doubt> place(const Use &U, Role R,
                                   const Wrap &Product) const;

private:
  std::variant<Wrap, Doubt> placeEntry(const Value *Entry, Layout Axes, Role R,
                                       const Value *Owner) const;
  std::optional<Wrap> placeBeforeBranch(const CacheEntry &Entry, Role R,
                                        const Value *Owner) const;
  const Value *findOtherUse(const Value &Entry, Role R, unsigned FirstId) const;

  const Subject &S;
  const Placer &AtProducts;
  std::map<const Use *, CacheWalk> Walks;
  /// For each expression that an entry is, the roles that it has.
  std::map<const Node *, std::set<Role>> EntryRoles;
};

CachePlacer::CachePlacer(const Subject &S, const Placer &AtProducts)
    : S(S), AtProducts(AtProducts) {
  for (const Match &M : S.Attention.Found)
    for (Role R : {Key, Val}) {
      const Use &U = M.Operands[R];
      if (!U.Product)
        continue;
      const CacheWalk &Walk = Walks[&U] = walkToCache(U);
      for (const CacheEntry &Entry : Walk.Entries)
        EntryRoles[Entry.Tokens->Syntax].insert(R);
    }
}

/// A use of the entry's values other than storing them and attending to them.
const Value *CachePlacer::findOtherUse(const Value &Entry, Role R,
                                       unsigned FirstId) const {
  llvm::DenseSet<const Value *> Holding = {&Entry};
  for (const Value &V : llvm::drop_begin(S.G.Values, FirstId))
    for (auto [Side, Source] : llvm::enumerate(V.sources())) {
      if (!Holding.contains(Source))
        continue;
      // Another method may do as it likes with the cache.
      bool IsStored = Source->Kind == Op::Write || Source->Kind == Op::Concat;
      bool IsOperand = V.Kind == Op::Product || V.Kind == Op::Attention;
      if (isMove(V.Kind) || isGather(V.Kind))
        Holding.insert(&V);
      else if (IsOperand ? !AtProducts.hasRole(V, Side, R)
                         : !IsStored && isTensor(V.Kind) &&
                               !has(V.Kind, trait::Unseen) &&
                               V.In->Path == Entry.In->Path)
        return &V;
    }
  return nullptr;
}

std::variant<Wrap, Doubt> CachePlacer::placeEntry(const Value *Entry,
                                                  Layout Axes, Role R,
                                                  const Value *Owner) const {
  const Frame *In = Entry->In;
  const Node *Written = Entry->Syntax;
  auto IsOwn = [&] {
    auto Roles = EntryRoles.find(Written);
    bool IsExpression =
        Written->Kind != Node::Library || !lookupOp(Written->Name).isInPlace();
    return In->Object == Owner && Written->mayBeTensor() && IsExpression &&
           (Roles == EntryRoles.end() || Roles->second.size() == 1);
  };
  // Out of a cache class or a helper, which k and v and all layers share.
  const Value *Wrapped = Entry;
  while (!IsOwn()) {
    TracedArgument Traced =
        In->Caller ? traceToArgument(*Entry, Axes, *In) : TracedArgument();
    if (!Traced.Argument || !Traced.Axes)
      return Doubt{"the new tokens are no single expression in the module",
                   Entry};
    Wrapped = Traced.Argument;
    Written = Wrapped->Written[0];
    Entry = Wrapped->input(0);
    Axes = *Traced.Axes;
    In = In->Caller;
  }
  std::optional<Wrap> W = wrapExpression(*In, *Written, Wrapped->When);
  if (!W)
    return Doubt{"the new tokens cannot be wrapped where they are written",
                 Wrapped};
  if (Written->Hazard || S.G.Hazards.contains(Written))
    return Doubt{"a wrap around the new tokens would change the program",
                 Wrapped};
  if (const Value *Other = findOtherUse(*Wrapped, R, Wrapped->Id))
    return Doubt{"the new tokens are also used for something else", Other};
  W->Axes = Axes;
  return *W;
}

bool assigns(const Node &N, const Node &Variable) {
  auto IsIt = [&](const Node &Target) {
    return Target.Kind == Node::Variable && Target.Number == Variable.Number;
  };
  if (N.Kind == Node::Assign &&
      (IsIt(N.Children[0]) || (N.Children[0].Kind == Node::Tuple &&
                               llvm::any_of(N.Children[0].Children, IsIt))))
    return true;
  return llvm::any_of(
      N.Children, [&](const Node &Child) { return assigns(Child, Variable); });
}

/// The one use of an entry's tokens that all that it covers comes from.
const Value *onlyUse(const CacheEntry &Entry) {
  std::set<const Value *> Uses;
  for (const Value *At : Entry.Covered) {
    while (At->input(0) != Entry.Tokens)
      At = At->input(0);
    Uses.insert(At);
  }
  return Uses.size() == 1 ? *Uses.begin() : nullptr;
}

/// In `if (past) k = cat({past, k});`, a k that is a parameter or part of a
/// tuple has no expression on the other path. It gets a statement before the
/// `if`.
std::optional<Wrap> CachePlacer::placeBeforeBranch(const CacheEntry &Entry,
                                                   Role R,
                                                   const Value *Owner) const {
  const Value *Read = onlyUse(Entry);
  if (Entry.Joins.size() != 1 || !Read)
    return std::nullopt;
  const Value &Join = *Entry.Joins.front();
  bool IsPassed = Read->Kind == Op::Argument;
  const Node &Branch = *Join.Syntax,
             &Variable = IsPassed ? *Read->Written[0] : *Read->Syntax;
  if (Branch.Kind != Node::If || Branch.Offset == 0 ||
      Variable.Kind != Node::Variable ||
      (IsPassed ? Read->In->Caller : Read->In) != Join.In ||
      Join.In->Object != Owner || Variable.Offset < Branch.Offset ||
      Read->Id > Join.Id || !assigns(Branch, Variable))
    return std::nullopt;
  llvm::ArrayRef<Token> Before =
      Join.In->Code->File->tokens({0, Branch.Offset});
  while (Before.back().Kind == Token::Comment)
    Before = Before.drop_back();
  std::optional<Wrap> W = wrapExpression(*Join.In, Variable, Join.When);
  if (!W || Branch.mayBeTensor() || !endsStatement(Before.back()) ||
      findOtherUse(*Entry.Tokens, R, Read->Id))
    return std::nullopt;
  W->StatementAt = Branch.Offset;
  return W;
}

std::variant<Wraps, Doubt> CachePlacer::place(const Use &U, Role R,
                                              const Wrap &Product) const {
  const CacheWalk &Walk = Walks.at(&U);
  if (Walk.Stop && Walk.Entries.empty() && Walk.Stop->Kind == Op::External)
    return Doubt{"it comes from '" + Walk.Stop->Syntax->Name +
                     "', whose definition is not in this run",
                 Walk.Stop};
  if (Walk.Entries.empty())
    return Doubt{Walk.Stop ? "it is computed, not read from a cache"
                           : "no write to a cache leads to it",
                 Walk.Stop};
  Wraps All;
  for (const CacheEntry &Entry : Walk.Entries) {
    std::optional<Layout> Axes = summarize(Entry.Possible);
    if (!Axes)
      return Doubt{"its axes could not be followed back to the write",
                   Entry.Tokens};
    std::variant<Wrap, Doubt> One =
        placeEntry(Entry.Tokens, *Axes, R, Product.In->Object);
    if (const auto *Problem = std::get_if<Doubt>(&One)) {
      std::optional<Wrap> Statement =
          placeBeforeBranch(Entry, R, Product.In->Object);
      if (!Statement)
        return *Problem;
      Statement->Axes = *Axes;
      One = *Statement;
    }
    Wrap &W = std::get<Wrap>(One);
    W.When = Product.When;
    W.Role = Product.Role;
    W.Needs = Product.Needs;
    W.Needs.Argument = AtCache;
    if (llvm::none_of(All, [&](const Wrap &Other) {
          return Other.position() == W.position();
        }))
      All.push_back(std::move(W));
  }
  return All;
}

std::optional<Member> addedMember(const Subject &S, const Wrap &W) {
  const Class *Here = S.All.classOf(*W.In->Code);
  return Here && W.IsPresent ? S.AddedMember(*Here, W.Name) : std::nullopt;
}

Finding changed(const Wrap &W, const char *Was) {
  return {finding::KvAtChanged, W.In->place(*W.Call),
          fmt::format("this code was rewritten with --kv-at={}", Was)};
}

/// A place that the user can see; joins and parameters have none.
void addNote(Finding &F, const Value *At, std::string Message) {
  if (At && At->Syntax->Offset != 0)
    F.Notes.push_back({At->place(), std::move(Message)});
}

void placeSite(const Subject &S, const CachePlacer &Places, Proposal &P) {
  Wraps Operands = {P.Operands[Query]};
  std::optional<Finding> Remark;
  for (Role R : {Key, Val}) {
    Wrap Product = P.Operands[R];
    const Use &U = P.Attention->Operands[R];
    std::optional<Member> Added = addedMember(S, Product);
    bool WasAtCache = Added && Added->Argument == AtCache;
    if (WasAtCache)
      Product.Needs = *Added;
    std::variant<Wraps, Doubt> Placed = Places.place(U, R, Product);
    const Wraps *AtWrite = std::get_if<Wraps>(&Placed);

    if (S.Options.KvAtCache && AtWrite && !Product.IsPresent) {
      llvm::append_range(Operands, *AtWrite);
      continue;
    }
    Operands.push_back(Product);
    bool WouldLeaveCache = !S.Options.KvAtCache && WasAtCache;
    bool WouldLeaveProduct =
        S.Options.KvAtCache && AtWrite && Added && !WasAtCache;
    if (WouldLeaveCache || WouldLeaveProduct)
      P.Findings.push_back(changed(Product, WasAtCache ? "cache" : "product"));
    if (Product.IsPresent || Remark)
      continue;
    if (S.Options.KvAtCache) {
      const Doubt &Problem = std::get<Doubt>(Placed);
      Remark = {finding::KvAtProduct, U.Product->place(),
                fmt::format("{} is wrapped at the product: {}", roleName(R),
                            Problem.Why)};
      addNote(*Remark, Problem.At, "the walk upstream ends here");
    } else if (AtWrite) {
      Remark = {
          finding::KvCache, U.Product->place(),
          fmt::format("{} comes from a cache, so its whole history is rounded "
                      "again at every step",
                      roleName(R))};
      Remark->Notes = {{AtWrite->front().In->place(*AtWrite->front().Call),
                        "new tokens enter it here"}};
    }
  }
  if (Remark)
    P.Findings.push_back(*Remark);
  P.Operands = std::move(Operands);
}

} // namespace

void placeKeysAndValues(Subject &S, const Placer &AtProducts) {
  CachePlacer Places(S, AtProducts);
  for (Proposal &P : S.Sites)
    if (P.Attention && !P.Operands.empty())
      placeSite(S, Places, P);
}

} // namespace attnquant
