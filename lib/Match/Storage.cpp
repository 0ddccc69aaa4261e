#include "Match/Storage.h"

namespace attnquant {

bool isMember(const Value &V) {
  return V.Kind == Op::Input &&
         (V.Syntax->Kind == Node::Field || V.Syntax->Kind == Node::Global);
}

bool isSameField(const Node &A, const Node &B) {
  return A.Name == B.Name &&
         (A.Holder == B.Holder || A.Holder.empty() || B.Holder.empty());
}

namespace {

/// How an object is reached. All the elements of a list count as one.
struct Path {
  /// An object that the graph has made, or a parameter; null for a global.
  const Value *Root;
  std::string Members;

  explicit Path(const Value *Object) : Root(Object) {
    while (Root &&
           (isMember(*Root) || isMove(Root->Kind) || Root->Kind == Op::Phi ||
            (Root->Kind == Op::Tuple && Root->input(0)))) {
      if (isMember(*Root))
        Members += "." + Root->Syntax->Name;
      Root = isMember(*Root) ? Root->Object : Root->input(0);
    }
  }

  bool isGiven() const {
    return Root && Root->Kind != Op::Object && Root->isActivation();
  }
};

} // namespace

bool Storage::mayBeSame(const Value &Member, const Kept &Left) const {
  Path A(Member.Object), B(Left.In);
  const Kept *Holder = Holders.lookup(B.Root);
  if (Holder && Holder->Field) {
    Path Outer(Holder->In);
    B.Root = Outer.Root;
    B.Members += "." + Holder->Field->Name + Outer.Members;
  }
  if (!A.isGiven() && !B.isGiven())
    return A.Root == B.Root && A.Members == B.Members;
  // A struct that the call makes is followed to where it goes, unless that is
  // to the caller.
  if (!B.isGiven() && B.Root && B.Root->In && B.Root->In->root() == Left.Call &&
      !(A.isGiven() && Holder))
    return false;
  // Two methods may be given one object in any way.
  return Member.In->root()->Code != Left.Call->Code ||
         (A.isGiven() && B.isGiven() && A.Root->Origins == B.Root->Origins &&
          A.Members == B.Members);
}

void Storage::noteStructs(const Kept &Holder, const Value &V) {
  bool IsRecord = V.Kind == Op::Object && V.Syntax->Kind == Node::Record;
  if ((!IsRecord && V.Kind != Op::Tuple && V.Kind != Op::Phi) || !V.In ||
      V.In->root() != Holder.Call || !Holders.try_emplace(&V, &Holder).second)
    return;
  for (auto [Index, Part] : llvm::enumerate(V.Inputs)) {
    if (const Node *Field = IsRecord ? &V.Syntax->Children[Index] : nullptr)
      ByField[Field->Name].push_back(
          &Initial.emplace_back(Kept{Holder.Call, Part, Field, &V}));
    noteStructs(Holder, *Part);
  }
}

Storage::Storage(const Graph &G) {
  for (const Kept &Left : G.Left) {
    if (Left.Field)
      ByField[Left.Field->Name].push_back(&Left);
    if (Left.Field || !Left.In)
      noteStructs(Left, *Left.Contents);
    ByHolder[Left.In].push_back(&Left);
    ByContents[Left.Contents].push_back(&Left);
    ByCall[Left.Call].push_back(&Left);
  }
}

/// Whether V is Whole, after writes into it.
static bool isWritten(const Value &V, const Value &Whole) {
  llvm::SmallVector<const Value *> Pending = {&V};
  llvm::SmallPtrSet<const Value *, 8> Seen;
  bool HasWrite = false;
  while (!Pending.empty())
    if (const Value *At = Pending.pop_back_val(); !Seen.insert(At).second)
      continue;
    else if (At->Kind == Op::Phi)
      llvm::append_range(Pending, At->Inputs);
    else if (At->Kind == Op::Write && joinsTokens(*At))
      HasWrite |= Pending.emplace_back(At->input(0)) != nullptr;
  return HasWrite && Seen.contains(&Whole);
}

ValueList Storage::keptIn(const Value &V) const {
  ValueList Found;
  if (V.Kind != Op::Input)
    return Found;
  for (const Kept *Left :
       isMember(V) ? ByField.lookup(V.Syntax->Name) : ByHolder.lookup(&V))
    if (Left->Contents->isActivation() && Left->Contents != &V &&
        (isMember(V)
             ? isSameField(*V.Syntax, *Left->Field) && mayBeSame(V, *Left)
             : !Left->Field && isWritten(*Left->Contents, V)))
      Found.push_back(Left->Contents);
  return Found;
}

ValueList Storage::handedBack(const Frame &Call) const {
  ValueList Found;
  for (const Kept *Left : ByCall.lookup(&Call))
    if (!Left->Field || Path(Left->In).isGiven())
      Found.push_back(Left->Contents);
  return Found;
}

ValueList Storage::membersOf(const Value &Object) const {
  ValueList Found(Object.Inputs);
  for (const Kept *Left : ByHolder.lookup(&Object))
    Found.push_back(Left->Contents);
  return Found;
}

bool Storage::isAssigned(const Value &Parameter) const {
  return ByHolder.contains(&Parameter);
}

llvm::SmallVector<const Node *, 2> Storage::fieldsWith(const Value &V) const {
  llvm::SmallVector<const Node *, 2> Found;
  for (const Kept *Left : ByContents.lookup(&V))
    if (Left->Field)
      Found.push_back(Left->Field);
  return Found;
}

} // namespace attnquant
