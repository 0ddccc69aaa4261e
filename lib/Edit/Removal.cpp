#include "Edit/Removal.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

namespace attnquant {

void removeMembers(const SourceFile &File, const Additions &Added, Edits &Out) {
  std::map<unsigned, unsigned> Ends;
  for (const DeclaredMember &M : Added.Members) {
    Out.removeItem(File, M.Bytes);
    Ends[M.Bytes.Begin] = M.Bytes.End;
  }
  for (const MarkerComment &Comment : Added.Markers)
    for (Range Piece : Comment.Pieces)
      Out.removeItem(File, Piece);
  // Members that the user wrote below it rely on the `public:`.
  for (const Token *Access : Added.Access) {
    const Token *Next = &File.after(File.after(*Access));
    for (auto At = Ends.find(Next->Bytes.Begin); At != Ends.end();
         At = Ends.find(Next->Bytes.Begin))
      Next = &File.after(File.tokens({At->first, At->second}).back());
    if (llvm::is_contained({"}", "public", "protected", "private"}, Next->Text))
      Out.removeItem(File,
                     {Access->Bytes.Begin, File.after(*Access).Bytes.End});
  }
}

static int nesting(const Token &T) {
  return llvm::StringSwitch<int>(T.Text)
      .Cases("(", "[", "{", 1)
      .Cases(")", "]", "}", -1)
      .Default(0);
}

/// Whether the statement that starts at First is the whole body of another.
static bool isBody(const SourceFile &File, const Token &First) {
  const Token *T = &File.before(First);
  if (T->Text == "else" || T->Text == "do")
    return File.before(*T).Text != "#";
  if (T->Text != ")")
    return false;
  for (int Depth = 0; !T->Text.empty() && (Depth += nesting(*T)) < 0;)
    T = &File.before(*T);
  const Token &Keyword = File.before(*T);
  return llvm::is_contained({"if", "constexpr", "for", "while"},
                            Keyword.Text) &&
         File.before(Keyword).Text != "#";
}

static void removeStatement(const SourceFile &File, const Token &First,
                            unsigned End, Edits &Out) {
  if (isBody(File, First))
    Out.remove(File, {First.Bytes.Begin, End - 1});
  else
    Out.removeItem(File, {First.Bytes.Begin, End});
}

namespace {

enum Precedence { None, Choice, Sum, Product, Prefix, Postfix };

bool endsOperand(const Token &T) {
  return (T.Kind == Token::Identifier && T.Text != "return") ||
         nesting(T) < 0 ||
         (!T.Text.empty() &&
          (llvm::isDigit(T.Text.back()) || llvm::isDigit(T.Text.front())));
}

/// How tightly the operators of tensors bind.
Precedence precedence(const SourceFile &File, const Token &T) {
  Precedence Binary = llvm::StringSwitch<Precedence>(T.Text)
                          .Case("?", Choice)
                          .Cases("+", "-", Sum)
                          .Cases("*", "/", "%", Product)
                          .Default(None);
  // The star of `as<T *>()` is none.
  if (Binary == None ||
      llvm::is_contained({">", ">>", ","}, File.after(T).Text))
    return None;
  return endsOperand(File.before(T)) ? Binary : Prefix;
}

struct Arguments {
  /// Null if the parentheses do not close.
  const Token *Closing = nullptr;
  /// The comma after the tensor, or else Closing.
  const Token *End = nullptr;
  /// That of the tensor's outermost operator.
  Precedence Loosest = Postfix;
};

Arguments readArguments(const SourceFile &File, const Token &Opening) {
  Arguments Found;
  int Depth = 0, Braces = 0;
  bool MayBeInTemplate = false;
  for (const Token *T = &File.after(Opening); !T->Text.empty();
       T = &File.after(*T)) {
    Braces += (T->Text == "{") - (T->Text == "}");
    if ((T->Text == ";" && Braces == 0) || Braces < 0)
      break;
    if ((Depth += nesting(*T)) < 0)
      return {T, Found.End ? Found.End : T, Found.Loosest};
    if (Depth > 0 || Found.End)
      continue;
    MayBeInTemplate |= T->Text == "<";
    if (T->Text == "," &&
        (!MayBeInTemplate || File.after(*T).Kind == Token::String ||
         File.after(File.after(*T)).Text == "this"))
      Found.End = T;
    else if (Precedence Own = precedence(File, *T); Own != None)
      Found.Loosest = std::min(Found.Loosest, Own);
  }
  return {};
}

/// The user may have changed the argument, as to `quantizer(k * 2).mT()`.
bool needsParentheses(const SourceFile &File, const Token &First,
                      const Arguments &Inside) {
  const Token &Next = File.after(*Inside.Closing);
  Precedence After = llvm::is_contained({".", "->", "["}, Next.Text)
                         ? Postfix
                         : precedence(File, Next);
  return Inside.Loosest < After ||
         (Inside.Loosest < Prefix &&
          precedence(File, File.before(First)) > Choice &&
          Inside.Loosest <= precedence(File, File.before(First)));
}

} // namespace

bool removeCall(const SourceFile &File, const Token &First,
                const Token &Opening, Edits &Out) {
  Arguments Inside = readArguments(File, Opening);
  if (!Inside.Closing)
    return false;
  unsigned Kept = needsParentheses(File, First, Inside);
  Out.remove(File, {First.Bytes.Begin, Opening.Bytes.End - Kept});
  if (Inside.End != Inside.Closing || !Kept)
    Out.remove(File,
               {Inside.End->Bytes.Begin, Inside.Closing->Bytes.End - Kept});
  return true;
}

Mention removeMention(const SourceFile &File, const Token &Name, Edits &Out) {
  const Token *First = &Name;
  if (const Token &Arrow = File.before(Name);
      Arrow.Text == "->" && File.before(Arrow).Text == "this")
    First = &File.before(Arrow);
  const Token *Opening = &File.after(Name);
  if (Opening->Text == ".") {
    if (Range Attach = matchTokens(File, *Opening, ".attach(*this, \"\");");
        !Attach.empty()) {
      removeStatement(File, *First, Attach.End, Out);
      return Mention::Attach;
    }
    if (llvm::is_contained({"input", "weight", "bias", "output"},
                           File.after(*Opening).Text))
      Opening = &File.after(File.after(*Opening));
  }
  // An implied `this` was spelled out.
  if (Range This = matchTokens(File, *Opening, "(*this)."); !This.empty()) {
    Out.remove(File, {First->Bytes.Begin, This.End});
    return Mention::Call;
  }
  Arguments Inside =
      Opening->Text == "(" ? readArguments(File, *Opening) : Arguments();
  const Token &Operand = File.after(*Opening);
  // `*this` is for a constructor.
  if (!Inside.Closing || &Operand == Inside.Closing ||
      !matchTokens(File, Operand, "*this,").empty())
    return Mention::Other;

  // `k = k_bmm_quantizer(k);` was inserted whole.
  const Token &Target = File.before(File.before(*First));
  const Token &Next = File.after(*Inside.Closing);
  if (&File.after(Operand) == Inside.End && Next.Text == ";" &&
      File.before(*First).Text == "=" && Target.Text == Operand.Text &&
      (endsStatement(File.before(Target)) ||
       (Target.StartsLine &&
        !llvm::is_contained({".", "->", "=", "auto", "Tensor"},
                            File.before(Target).Text)))) {
    removeStatement(File, Target, Next.Bytes.End, Out);
    return Mention::Call;
  }
  removeCall(File, *First, *Opening, Out);
  return Mention::Call;
}

void removeCapture(const SourceFile &File, const Token &Comment, Edits &Out) {
  const Token &This = File.before(Comment);
  Range Bytes{This.Bytes.Begin, Comment.Bytes.End};
  if (File.before(This).Text == ",")
    Bytes.Begin = File.before(This).Bytes.Begin;
  else if (File.after(Comment).Text == ",")
    Bytes.End = File.after(Comment).Bytes.End;
  Out.remove(File, Bytes);
}

} // namespace attnquant
