#include "Syntax/StockUses.h"

#include "Ops/TorchOps.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/DJB.h"

namespace attnquant {
namespace {

/// Where the modules are made. Null stands for those from elsewhere.
using Origins = std::set<const Node *>;

bool isStockCall(const Node &N) {
  return N.Kind == Node::Library && lookupOp(N.Name).Kind == Op::StockAttention;
}

bool isMadeHere(const Node &N) {
  return N.Module == Node::Stock && N.Kind == Node::Unknown &&
         !N.Children.empty() && !N.Name.ends_with("_cast");
}

/// What it is given may come back elsewhere with its type, as the argument of a
/// module's constructor does.
bool losesTrack(const Node &N) {
  return N.Kind == Node::Return || N.Kind == Node::External ||
         (N.Kind == Node::Unknown &&
          (N.Name.empty() || N.Name.starts_with("make_")));
}

class StockFlow {
public:
  explicit StockFlow(const Program &Code);

  Origins of(const Function &F, const Node &N) const;

private:
  /// A member or a global by its names, a class that derives from a wrapper, or
  /// a function's variable or result.
  using Holder = std::tuple<const Function *, int64_t, std::string>;
  static constexpr int64_t Result = -1;
  /// What a function adds to its variable, apart from what it was given.
  static constexpr const char *Added = "+";

  static std::optional<Holder> holder(const Function &F, const Node &N);
  void add(const std::optional<Holder> &To, const Origins &More);
  void visit(const Function &F, const Node &N);

  const Program &Code;
  std::map<Holder, Origins> Held;
  bool IsChanged = true;
};

StockFlow::StockFlow(const Program &Code) : Code(Code) {
  while (std::exchange(IsChanged, false))
    for (const Function &F : llvm::make_second_range(Code.Functions))
      F.forEachNode([&](const Node &N) { visit(F, N); });
}

std::optional<StockFlow::Holder> StockFlow::holder(const Function &F,
                                                   const Node &N) {
  switch (N.Kind) {
  case Node::Variable:
    return Holder{&F, N.Number, ""};
  case Node::Field:
  case Node::Global:
    return Holder{nullptr, 0, N.Holder + "::" + N.Name};
  case Node::This:
    return Holder{nullptr, llvm::djbHash(F.Decl.Class), ""};
  case Node::Library:
    return N.Name == "register_module" && !N.Children.empty()
               ? holder(F, N.Children.back())
               : std::nullopt;
  case Node::Element:
    return holder(F, N.Children[0]);
  default:
    return std::nullopt;
  }
}

Origins StockFlow::of(const Function &F, const Node &N) const {
  Origins Found;
  if (N.Type != Node::Other && N.Type != Node::Dependent)
    return Found;
  auto Take = [&](const Holder &From) {
    if (auto At = Held.find(From); At != Held.end())
      Found.insert(At->second.begin(), At->second.end());
  };
  // An nn::Transformer keeps its encoder and its decoder in wrappers.
  if (N.Module == Node::Stock ||
      (N.Module == Node::Wrapper && N.Holder == "torch::nn::TransformerImpl"))
    Found.insert(isMadeHere(N) ? &N : nullptr);
  if (N.WrapperClass)
    Take({nullptr, N.WrapperClass, ""});
  if (std::optional<Holder> From =
          N.Kind == Node::Library ? std::nullopt : holder(F, N))
    Take(*From);
  else if (N.Kind == Node::Call)
    for (const Function *Callee : Code.callees(N, F))
      Take({Callee, Result, ""});
  else
    for (const Node &Child : N.Children)
      Found.merge(of(F, Child));
  return Found;
}

void StockFlow::add(const std::optional<Holder> &To, const Origins &More) {
  if (To)
    for (const Node *Origin : More)
      IsChanged |= Held[*To].insert(Origin).second;
}

void StockFlow::visit(const Function &F, const Node &N) {
  if (N.WrapperClass)
    add(Holder{nullptr, N.WrapperClass, ""}, of(F, N));
  if (N.Children.empty())
    return;
  const Node &First = N.Children.front();
  llvm::ArrayRef<Node> Rest = llvm::ArrayRef(N.Children).drop_front();
  if (N.Kind == Node::Declare || N.Kind == Node::Alias) {
    add(Holder{&F, N.Number, ""}, of(F, First));
  } else if (N.Kind == Node::Return) {
    add(Holder{&F, Result, ""}, of(F, First));
  } else if (N.Kind == Node::Record) {
    for (const Node &Member : N.Children)
      add(holder(F, Member), of(F, Member.Children[0]));
  } else if (N.Callee) {
    for (const Function *Callee : Code.callees(N, F))
      for (auto [Parameter, Argument] : llvm::zip(Callee->Parameters, Rest)) {
        add(Holder{Callee, Parameter, ""}, of(F, Argument));
        // The callee may fill a wrapper that it is given.
        if (auto Filled = Held.find({Callee, Parameter, Added});
            Filled != Held.end())
          add(holder(F, Argument), Filled->second);
      }
  } else if (N.Kind == Node::Assign || N.Kind == Node::Append ||
             llvm::is_contained(
                 {"push_back", "extend", "insert", "emplace", "update"},
                 N.Name)) {
    for (const Node &Value : Rest) {
      add(holder(F, First), of(F, Value));
      if (First.WrapperClass)
        add(Holder{nullptr, First.WrapperClass, ""}, of(F, Value));
      if (First.Kind == Node::Variable)
        add(Holder{&F, First.Number, Added}, of(F, Value));
    }
  }
}

} // namespace

StockUses findStockUses(const Program &Code) {
  StockUses Uses;
  auto ForEachNode = [&](auto Visit) {
    for (const Function &F : llvm::make_second_range(Code.Functions))
      F.forEachNode([&](const Node &N) { Visit(F, N); });
  };
  bool HasModule = false;
  ForEachNode([&](const Function &, const Node &N) {
    HasModule |= N.Module == Node::Stock;
    if (isStockCall(N))
      Uses.Calls.insert(&N);
  });
  if (!HasModule)
    return Uses;

  StockFlow Flow(Code);
  Origins Hidden, Called, Escaped;
  // The kinds of module that are called where their maker is not known.
  std::set<std::string> Untraced;
  ForEachNode([&](const Function &F, const Node &N) {
    if (N.Module == Node::Wrapper || N.WrapperClass)
      Hidden.merge(Flow.of(F, N));
    if (losesTrack(N))
      for (const Node &Child : N.Children)
        Escaped.merge(Flow.of(F, Child));
    bool IsWrapper = N.Kind == Node::Invoke && !N.Name.empty();
    if (!IsWrapper && !(N.Layer && isStockCall(N)))
      return;
    Origins Held = Flow.of(F, IsWrapper ? N.Children[0] : *N.Layer);
    if (IsWrapper && !Held.empty())
      Uses.Calls.insert(&N);
    else if (!IsWrapper && Held.size() == Held.count(nullptr))
      Untraced.insert(N.Name);
    Called.merge(Held);
  });
  ForEachNode([&](const Function &F, const Node &N) {
    // `make_shared` does not show the kind.
    if (Escaped.contains(&N) && !Hidden.contains(&N) &&
        (Untraced.contains(N.Name) ||
         (!Untraced.empty() && !llvm::StringRef(N.Name).starts_with("nn::"))))
      Called.merge(Flow.of(F, N));
  });
  ForEachNode([&](const Function &F, const Node &N) {
    if (!isMadeHere(N) || Called.contains(&N))
      return;
    Uses.Uncalled.emplace_back(&F, &N);
    // The layer that it is made from needs no word of its own.
    Called.merge(Flow.of(F, N));
  });
  return Uses;
}

} // namespace attnquant
