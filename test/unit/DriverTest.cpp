#include "Parse/Words.h"
#include "Report/Apply.h"
#include "Report/Diff.h"

#include "llvm/ADT/ScopeExit.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <set>

using namespace attnquant;
using namespace attnquant::driver;

namespace {

using Names = std::set<std::string>;

Names sorted(const llvm::StringSet<> &Words) {
  Names Result;
  for (llvm::StringRef Word : Words.keys())
    Result.insert(Word.str());
  return Result;
}

TEST(Words, CountsOnlyWholeIdentifiersInCode) {
  const char *Text = "int one, two_; // three\nauto s = R\"(\" four )\";";
  EXPECT_EQ(sorted(spelledWords(Text, {"one", "two", "three", "four"})),
            Names{"one"});
}

TEST(Words, FindsWhatOtherFilesCanUse) {
  const char *Text = R"(
    #define OPEN(x) x {
    namespace a::b { extern "C" {
    Tensor declared(Tensor);
    Tensor exported(Tensor x = {}) noexcept(true) { if (x) { inner(x); } }
    static Tensor hidden() {}
    namespace { Tensor anonymous() {} }
    template <class T> Tensor Layer<std::vector<T>>::forward() {}
    Block::Block(int n) : member(n) {}
    struct API Local final : Base { void method() {} };
    TEST(Suite, Case) {}
    int main() {}
    } })";
  DefinedNames InSource = definedNames(Text, /*IsHeader=*/false);
  EXPECT_EQ(sorted(InSource.Functions), Names{"exported"});
  EXPECT_EQ(sorted(InSource.Classes), (Names{"Block", "Layer"}));
  DefinedNames InHeader = definedNames(Text, /*IsHeader=*/true);
  EXPECT_EQ(sorted(InHeader.Functions),
            (Names{"anonymous", "exported", "hidden"}));
  EXPECT_TRUE(InHeader.Classes.contains("Local"));
}

FileEdit randomFile(std::mt19937 &Random) {
  auto Text = [&](unsigned MaxPieces) {
    const char *Pieces[] = {"a", "b", "\n", "\n", "\r\n", "\xe9", "-- "};
    std::string Result;
    for (unsigned Count = Random() % MaxPieces; Count > 0; --Count)
      Result += Pieces[Random() % std::size(Pieces)];
    return Result;
  };
  FileEdit File{Text(120), {}};
  unsigned Size = File.Original.size();
  for (unsigned At = Random() % 10; At <= Size; At += 1 + Random() % 40) {
    unsigned Length =
        std::min<unsigned>(Random() % 2 * (Random() % 8), Size - At);
    File.Edits.push_back({At, Length, Text(5)});
    At += Length;
  }
  return File;
}

TEST(Diff, GitApplyGivesTheEditedText) {
  std::string Folder = testing::TempDir() + "/attnquant-diff-XXXXXX";
  ASSERT_TRUE(mkdtemp(Folder.data()));
  auto GoBack =
      llvm::make_scope_exit([Before = std::filesystem::current_path()] {
        std::filesystem::current_path(Before);
      });
  std::filesystem::current_path(Folder);
  std::mt19937 Random(1);
  std::vector<FileEdit> Files;
  std::ofstream Patch("patch");
  for (int I = 0; I < 500; ++I) {
    const FileEdit &File = Files.emplace_back(randomFile(Random));
    std::ofstream(std::to_string(I)) << File.Original;
    Patch << unifiedDiff(std::to_string(I), File);
  }
  Patch.close();

  ASSERT_EQ(std::system("git init -q && git -c core.autocrlf=false apply "
                        "--whitespace=nowarn patch"),
            0);
  for (size_t I = 0; I < Files.size(); ++I) {
    std::ifstream Result(std::to_string(I));
    EXPECT_EQ(std::string(std::istreambuf_iterator<char>(Result), {}),
              applyEdits(Files[I].Original, Files[I].Edits))
        << "file " << I;
  }
  std::filesystem::remove_all(Folder);
}

} // namespace
