#include "Syntax/Stringized.h"

#include "clang/Lex/MacroArgs.h"
#include "clang/Lex/Preprocessor.h"

using namespace clang;

namespace attnquant {
namespace {

class StringizeWatcher : public PPCallbacks {
public:
  StringizeWatcher(const SourceManager &Manager, StringizedTokens &Found)
      : Manager(Manager), Found(Found) {}

  void MacroExpands(const Token &Name, const MacroDefinition &Macro,
                    SourceRange, const MacroArgs *Arguments) override {
    if (!Arguments ||
        Manager.isInSystemHeader(Manager.getExpansionLoc(Name.getLocation())))
      return;
    const MacroInfo &Info = *Macro.getMacroInfo();
    ArrayRef<Token> Body = Info.tokens();
    for (size_t I = 1; I < Body.size(); ++I) {
      // `, ##__VA_ARGS__` only drops a comma.
      bool IsPasted =
          Body[I - 1].is(tok::hashhash) && Body[I - 2].isNot(tok::comma);
      int Parameter = Body[I - 1].is(tok::hash) || IsPasted
                          ? Info.getParameterNum(Body[I].getIdentifierInfo())
                          : -1;
      if (Parameter < 0)
        continue;
      for (const Token *Word = Arguments->getUnexpArgument(Parameter);
           Word->isNot(tok::eof); ++Word)
        Found.insert(Manager.getFileLoc(Word->getLocation()));
    }
  }

private:
  const SourceManager &Manager;
  StringizedTokens &Found;
};

} // namespace

void watchStringizing(Preprocessor &PP, StringizedTokens &Found) {
  PP.addPPCallbacks(
      std::make_unique<StringizeWatcher>(PP.getSourceManager(), Found));
}

} // namespace attnquant
