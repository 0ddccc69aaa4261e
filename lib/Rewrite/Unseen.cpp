#include "Rewrite/Unseen.h"

#include <fmt/format.h>

using llvm::ArrayRef;

namespace attnquant {

static bool isStock(const Node &N) {
  return (N.Kind == Node::Library || N.Kind == Node::Unknown) &&
         lookupOp(N.Name).Kind == Op::StockAttention;
}

static void addStockLayers(const Index &All, const Exclusions &Excluded,
                           FoundSites &Found) {
  std::vector<std::pair<const Function *, const Node *>> Uses;
  std::set<const Class *> Callers;
  for (const Function *F : All.functions())
    F->forEachNode([&](const Node &N) {
      if (isStock(N))
        Uses.emplace_back(F, &N);
      if (isStock(N) && N.Kind == Node::Library)
        Callers.insert(All.classOf(*F));
    });

  std::set<std::pair<std::string, unsigned>> Lines;
  for (auto [F, N] : Uses) {
    const Class *Owner = All.classOf(*F);
    Place Where = F->File->place(N->Offset);
    // A layer that only an nn::Sequential calls is reported where it is made.
    if ((N->Kind != Node::Library && Callers.contains(Owner)) ||
        !Lines.emplace(Where.File, Where.Line).second)
      continue;
    FoundSite &New = Found.Sites.emplace_back();
    New.Report.Owner = Owner ? Owner->QualifiedName : "";
    New.Report.Function = F->Decl.Name;
    New.Report.Form = "stock";
    New.Report.Score = New.Report.Context = Where;
    New.skip(Excluded.check(Owner, *F->File, N->Offset)
                 .value_or(Finding{FindingKind::StockModule, Where,
                                   fmt::format("the attention of {} is not "
                                               "quantized: its products are "
                                               "inside LibTorch's binary",
                                               N->Name)}));
  }
}

/// The first call in a piece of text that suggests attention.
static const Token *findAttentionCall(ArrayRef<Token> Tokens, bool IsNearSite) {
  const Token *Product = nullptr, *Softmax = nullptr;
  for (const Token &T : Tokens) {
    // An earlier run, with other flags, has been here.
    if (T.Text.ends_with("_bmm_quantizer"))
      return nullptr;
  }
  for (const Token &T : Tokens.drop_back(!Tokens.empty())) {
    if (T.Kind != Token::Identifier || (&T)[1].Text != "(")
      continue;
    Op Kind = lookupOp(T.Text).Kind;
    if (Kind == Op::Attention || (IsNearSite && isNamedLikeAttention(T.Text)))
      return &T;
    if (Kind == Op::Product && !Product)
      Product = &T;
    if (Kind == Op::Softmax)
      Softmax = &T;
  }
  return Softmax || IsNearSite ? Product : nullptr;
}

static void addInactive(const Index &All, const Exclusions &Excluded,
                        FoundSites &Found) {
  std::set<Place> Products;
  for (const FoundSite &S : Found.Sites)
    Products.insert({S.Report.Score, S.Report.Context});

  for (const auto &[Path, Regions] : All.Code.Inactive) {
    const SourceFile &File = *All.Code.Files.at(Path);
    auto HasSite = [&](Range R) {
      return Products.lower_bound(File.place(R.Begin)) !=
             Products.lower_bound(File.place(R.End));
    };
    for (Range Region : Regions) {
      // Another translation unit may have compiled it.
      bool WasSeen = HasSite(Region);
      const Function *Around = nullptr;
      for (const Function *F : All.functions()) {
        if (F->File->path() != Path)
          continue;
        WasSeen |= Region.contains(F->Bytes.Begin);
        if (F->Bytes.contains(Region.Begin))
          Around = F;
      }
      const Token *Call = findAttentionCall(File.tokens(Region),
                                            Around && HasSite(Around->Bytes));
      if (Call && !WasSeen &&
          !Excluded.check(Around ? All.classOf(*Around) : nullptr, File,
                          Call->Bytes.Begin))
        Found.Findings.push_back(
            {FindingKind::InactiveCode, File.place(Call->Bytes.Begin),
             fmt::format("'{}' may be attention, and is not quantized: the "
                         "preprocessor skips it with these flags",
                         Call->Text.str())});
    }
  }
}

static void addTruncated(const Index &All, const Exclusions &Excluded,
                         FoundSites &Found) {
  for (const Function *F : All.functions())
    if (F->IsTruncated && mayHoldAttention(F->File->text(F->Bytes)) &&
        !Excluded.check(All.classOf(*F), *F->File, F->Bytes.Begin))
      Found.Findings.push_back(
          {FindingKind::TooComplex, F->File->place(F->Bytes.Begin),
           fmt::format(
               "'{}' is nested too deeply to follow, so attention in it "
               "may not be quantized",
               F->Decl.Name)});
}

void addUnseen(const Index &All, const Exclusions &Excluded,
               FoundSites &Found) {
  addInactive(All, Excluded, Found);
  addStockLayers(All, Excluded, Found);
  addTruncated(All, Excluded, Found);
}

} // namespace attnquant
