// The text of a user's file, and its tokens.

#ifndef ATTNQUANT_SYNTAX_SOURCE_H
#define ATTNQUANT_SYNTAX_SOURCE_H

#include "Base/Types.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <memory>
#include <string>
#include <vector>

namespace attnquant {

/// Byte offsets; End is one past the last byte.
struct Range {
  unsigned Begin = 0;
  unsigned End = 0;

  bool empty() const { return Begin == End; }
  bool contains(unsigned Offset) const {
    return Begin <= Offset && Offset < End;
  }
  auto operator<=>(const Range &) const = default;
};

struct Token {
  enum Kinds { Identifier, Comment, String, Other };
  Kinds Kind;
  Range Bytes;
  llvm::StringRef Text;
  /// Only white space precedes it on its line.
  bool StartsLine;
};

/// Whether a statement can be put after T without changing another.
bool endsStatement(const Token &T);

/// Lexes without a preprocessor, so inactive code is included. The text must
/// be followed by a NUL.
std::vector<Token> tokenize(llvm::StringRef Text);

class SourceFile {
public:
  SourceFile(std::string Path, std::string Text);
  SourceFile(const SourceFile &) = delete;

  const std::string &path() const { return Path; }
  llvm::StringRef text() const { return Text; }
  llvm::StringRef text(Range R) const { return text().slice(R.Begin, R.End); }

  unsigned line(unsigned Offset) const;
  Place place(unsigned Offset) const;
  /// The first line starts after the byte order mark.
  unsigned lineStart(unsigned Offset) const;
  /// The end of the file if there is no next line.
  unsigned nextLineStart(unsigned Offset) const;
  llvm::StringRef indentation(unsigned Offset) const;
  /// The line ending in use around Offset.
  llvm::StringRef newline(unsigned Offset) const;

  /// Lexed on first use, comments included.
  llvm::ArrayRef<Token> tokens() const;
  llvm::ArrayRef<Token> tokens(Range R) const;
  /// The nearest token that is no comment. Beyond either end of the file
  /// there is one without text.
  const Token &before(const Token &T) const;
  const Token &after(const Token &T) const;

private:
  std::string Path;
  std::string Text;
  std::vector<unsigned> LineStarts;
  mutable std::vector<Token> Tokens;
};

using FileRef = std::shared_ptr<const SourceFile>;

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_SOURCE_H
