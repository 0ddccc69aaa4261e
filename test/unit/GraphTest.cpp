#include "Graph/Build.h"
#include "Graph/Print.h"
#include "Syntax/Extract.h"

#include "clang/Frontend/ASTUnit.h"
#include "clang/Tooling/Tooling.h"

#include <gtest/gtest.h>

#include <regex>

namespace attnquant {
namespace {

constexpr const char *LibTorch = R"(
namespace at {
struct Tensor {
  Tensor t() const, relu() const, softmax(long) const, unsqueeze(long) const;
  Tensor mm(const Tensor &) const, matmul(const Tensor &) const;
  Tensor &relu_();
};
Tensor linear(const Tensor &, const Tensor &);
Tensor &mm_outf(const Tensor &, const Tensor &, Tensor &);
}
using at::Tensor;
)";

/// The graph of the function f in Text, with its tensors numbered in order.
std::string graphOf(const std::string &Text) {
  auto Unit = clang::tooling::buildASTFromCodeWithArgs(
      "#include \"/torch.h\"\n" + Text, {}, "/input.cpp", "test",
      std::make_shared<clang::PCHContainerOperations>(),
      clang::tooling::getClangStripDependencyFileAdjuster(),
      {{"/torch.h", LibTorch}});
  std::vector<clang::Decl *> TopLevel(Unit->top_level_begin(),
                                      Unit->top_level_end());
  auto UserPath = [&](clang::FileID File) {
    return File == Unit->getSourceManager().getMainFileID()
               ? std::optional<std::string>("/input.cpp")
               : std::nullopt;
  };
  Program Code = extract({Unit->getASTContext(), TopLevel, UserPath, {}, {}});
  std::string Printed;
  for (const Function &F : llvm::make_second_range(Code.Functions))
    if (F.Decl.Name == "f")
      Printed = print(buildFunctionGraph(Code, &F));

  std::map<std::string, size_t> Numbers;
  std::string Result = "\n";
  const std::regex Id("%[0-9]+");
  for (std::smatch Next; std::regex_search(Printed, Next, Id);
       Printed = Next.suffix())
    Result +=
        Next.prefix().str() + "%" +
        std::to_string(
            Numbers.try_emplace(Next.str(), Numbers.size()).first->second);
  return Result + Printed;
}

TEST(GraphTest, ProductsCarryTheirEquationsAndRanks) {
  EXPECT_EQ(graphOf("void f(Tensor q, Tensor k) { "
                    "q.mm(k.t()).softmax(-1).unsqueeze(0); }"),
            R"(
%0 = Input activation
%1 = Input activation
%2 = SwapLast (%1) activation
%3 = Product "lc,cr->lr" (%0, %2) rank 2 activation
%4 = Softmax (%3, -1) rank 2 activation
%5 = Unsqueeze (%4, 0) rank 3 activation
)");
}

TEST(GraphTest, BranchesMeetAndUpdatesInPlaceShowThroughAliases) {
  EXPECT_EQ(graphOf("void f(Tensor x) { Tensor y = x; if (sizeof(x)) "
                    "y.relu_(); x.t(); }"),
            R"(
%0 = Input activation
%1 = Elementwise (%0) activation
%2 = Phi (%1, %0) activation
%3 = SwapLast (%2) activation
)");
}

TEST(GraphTest, AConstantChoosesAHelpersArm) {
  EXPECT_EQ(
      graphOf(
          "Tensor g(Tensor k, bool t) { if (t) return k.t(); return k.relu(); }"
          "void f(Tensor x) { g(x, false).softmax(0); }"),
      R"(
%0 = Input activation
%1 = Argument (%0) activation
%2 = SwapLast (%1) activation
%3 = Elementwise (%1) activation
%4 = Softmax (%3, 0) activation
)");
}

TEST(GraphTest, LinearIsAProductOnlyOfActivations) {
  EXPECT_EQ(
      graphOf("Tensor load(const char *);"
              "void f(Tensor x) { linear(x, load(\"w\")); linear(x, x); }"),
      R"(
%0 = Input activation
%1 = External (Undefined, "w") weight
%2 = Linear (%0, %1) activation
%3 = Product ".lc,rc->.lr" (%0, %0) activation
)");
}

TEST(GraphTest, ALastArgumentCanTakeTheResult) {
  EXPECT_EQ(graphOf("void f(Tensor x, Tensor y) { mm_outf(x, x, y); y.t(); }"),
            R"(
%0 = Input activation
%1 = Input activation
%2 = Product "lc,cr->lr" (%0, %0) rank 2 activation
%3 = SwapLast (%2) rank 2 activation
)");
}

} // namespace
} // namespace attnquant
