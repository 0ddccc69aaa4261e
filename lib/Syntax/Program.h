// The users' functions and classes, reduced to what data flow and editing
// need. It outlives the ASTs, so attention can be followed across translation
// units.

#ifndef ATTNQUANT_SYNTAX_PROGRAM_H
#define ATTNQUANT_SYNTAX_PROGRAM_H

#include "Syntax/Source.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace attnquant {

/// Names a function across translation units. The file tells apart the
/// namesakes of different programs in one compilation database.
struct FunctionId {
  std::string Usr;
  std::string DeclaredIn;

  auto operator<=>(const FunctionId &) const = default;
};

/// The file and offset of a class's definition.
using ClassId = std::pair<std::string, unsigned>;

struct Declaration {
  FunctionId Id;
  std::string Name;
  /// A member's class, unqualified.
  std::string Class;
  bool IsModuleMethod = false;

  auto operator<=>(const Declaration &) const = default;
};

/// A statement or an expression. The comments list the children.
struct Node {
  enum Kinds : uint8_t {
    None,
    Block,   ///< Statements.
    Declare, ///< The initializer of variable Number.
    Alias,   ///< What reference Number is bound to.
    If,      ///< Condition, then, else; also the conditional operator.
    Switch,  ///< Condition, then a block for each label.
    Try,     ///< Alternatives: the block, then the handlers.
    Loop,    ///< The body, with the condition and the step.
    Return,
    Break,
    Continue,
    Throw,
    Label,
    Variable,
    This,
    Global,
    Field,     ///< The object.
    Element,   ///< The container, the index.
    Assign,    ///< The target, the value.
    Append,    ///< The container, the value.
    Tuple,     ///< The elements of any list, pair or tuple.
    Record,    ///< A Field with the value as its child, for each member.
    Integer,   ///< The constant Number.
    String,    ///< The constant Name.
    Operator,  ///< The operands of a built-in operator.
    Library,   ///< A LibTorch function; the receiver comes first.
    Quantize,  ///< The quantizer, the tensor. Name is the method, if any.
    Cached,    ///< A KvCache. Number is 0 for its keys, and 1 for its values.
    Call,      ///< The receiver or None, then a user function's arguments.
    Construct, ///< Like Call, for a constructor.
    External,  ///< The arguments of another library's function.
    Closure,   ///< Lambda Number of the enclosing function.
    Invoke,    ///< A function object, then its arguments.
    Unknown,   ///< Whatever it contains.
  };
  /// Dependent is a type in a template, which may turn out to be a tensor.
  enum Types : uint8_t {
    Other,
    Scalar,
    Text,
    Tensor,
    OptionalTensor,
    Dependent
  };

  /// A Wrapper is an nn::Sequential or an AnyModule, which hides what it calls.
  enum Layers : uint8_t { NoLayer, Stock, Wrapper };

  Kinds Kind = None;
  Types Type = Other;
  /// What kind of module it is or points to.
  Layers Module = NoLayer;
  /// For a user's class that derives from a wrapper, the hash of its name.
  uint32_t WrapperClass = 0;
  /// Spelled in a macro's definition, not in the function.
  bool InMacro = false;
  /// A Call of a virtual method, not qualified by a class.
  bool IsVirtual = false;
  /// An argument or initializer bound to a reference that is not const.
  bool Mutable = false;
  /// An argument bound to any reference.
  bool ByReference = false;
  /// std::move hands it over; and it is a variable that no other function sees.
  bool IsMoved = false, IsLocal = false;
  /// std::forward hands it over.
  bool IsForwarded = false;
  /// Its address is taken, or its value category selects an overload.
  bool ShowsIdentity = false;
  /// It stands in a call of attnquant::packable.
  bool IsPackable = false;
  /// The version of attnquant that first understood this spelling, from 0.
  uint8_t Since = 0;
  /// What a wrap would change, as in "would change a macro's string".
  const char *Hazard = nullptr;
  /// Where a diagnostic points, in the function's file.
  unsigned Offset = 0;
  /// Empty unless the node is exactly this piece of text.
  Range Bytes = {};
  int64_t Number = 0;
  std::string Name = {};
  /// For a Field, the qualified class that declares it, if that is known. For a
  /// call of a layer, the quantizers that it already goes through.
  std::string Holder = {};
  std::shared_ptr<const Declaration> Callee = {};
  std::vector<Node> Children = {};
  /// For a call of a LibTorch layer, or its weight: the layer.
  std::shared_ptr<const Node> Layer = {};

  bool mayBeTensor() const { return Type == Tensor || Type == Dependent; }
};

struct Routine {
  std::vector<unsigned> Parameters;
  /// Those through which an assignment may reach the caller.
  std::vector<unsigned> Outputs;
  Node Body;
};

struct Lambda : Routine {
  /// It can use members as it is written.
  bool CapturesThis = false;
  /// The offset of the capture list's bracket, if `this` may be added there.
  std::optional<unsigned> CaptureEnd;
};

/// A way out of an assignment operator: a return, or the closing brace.
struct Exit {
  unsigned Offset = 0;
  /// Where a statement runs on this way, after every copy; absent if nowhere.
  std::optional<unsigned> StatementAt;
  /// The last code before it that may replace the object's children, or 0.
  unsigned LastCopy = 0;
};

struct Function : Routine {
  Declaration Decl;
  std::string QualifiedName;
  FileRef File;
  Range Bytes;
  /// Absent for free functions and static methods.
  std::optional<ClassId> Class;
  bool IsConstructor = false;
  /// Other translation units can call it.
  bool IsShared = false;
  /// Parts of it were nested too deeply to be kept.
  bool IsTruncated = false;
  /// Absent inside a macro.
  std::optional<unsigned> OpeningBrace;
  /// It is not constexpr, and its file is not included inside a scope.
  bool CanHoldStatics = false;
  /// The quantizers that it declares with ATTNQUANT_STATIC.
  std::set<std::string> Quantizers;
  /// Empty unless it is an assignment operator.
  std::vector<Exit> Exits;
  /// Variables are numbered through the function and its lambdas.
  std::vector<Lambda> Lambdas;
  /// Differs when macros gave the same text another meaning.
  size_t Fingerprint = 0;

  void forEachNode(llvm::function_ref<void(const Node &)> Visit) const;
  /// What the names of its static quantizers start with. Other files may have a
  /// namesake of one that is not shared, so there it starts with the file's.
  std::string ownerName() const;
  /// The first token from this offset on, past any comment that ends a line.
  unsigned nextStatement(unsigned Offset) const;
};

/// Or the body of a function, as the holder of static quantizers: see Index.
struct Class {
  ClassId Id;
  std::string Name;
  std::string QualifiedName;
  FileRef File;
  Range Bytes;
  /// Null for a class.
  const Function *Body = nullptr;
  /// Where new quantizers go: the closing brace, or a body's first statement.
  /// Absent inside a macro, or in a file that is included inside a scope.
  std::optional<unsigned> MembersAt;
  std::optional<unsigned> LastMember;
  bool EndsPublic = true;
  bool IsModule = false;
  bool IsCloneable = false;
  /// One of LibTorch's layers is a base, whose clone() knows no more children.
  bool ExtendsLayer = false;
  /// A template parameter is a base, so it may be Cloneable.
  bool HasUnknownBase = false;
  bool HasVirtualBase = false;
  bool IsTemplate = false;
  /// It may hold nothing but numbers and pointers, so its bytes can be used.
  bool IsPlain = false;
  /// The users' classes among its direct and indirect bases.
  std::vector<ClassId> Bases;
  /// The members that are quantizers.
  std::set<std::string> Quantizers;
  /// Methods that need a definition.
  std::vector<Declaration> Methods;
  std::optional<Declaration> Reset;
  std::vector<Declaration> Assignments;

  bool mayBeModule() const { return IsModule || HasUnknownBase; }
};

/// The modules that an expression may stand for, as far as types tell.
struct Modules {
  enum Kinds : uint8_t {
    OfClass,   ///< Objects of Class, or of one that derives from it.
    Passed,    ///< Whatever Callee is given for its Parameter.
    Container, ///< A Sequential or the like, which may hold anything.
    Any,
  };
  Kinds Kind = Any;
  ClassId Class = {};
  Declaration Callee = {};
  unsigned Parameter = 0;
  bool WithSubmodules = false;

  auto operator<=>(const Modules &) const = default;
};

/// Code that would notice another child among those of a module.
struct ChildUse {
  Place Where;
  Modules Of;
  /// If there are any, it notices only through these functions, which the unit
  /// does not define.
  std::vector<Declaration> Callbacks;

  auto operator<=>(const ChildUse &) const = default;
};

/// How the code uses its classes, where that limits the members they can get.
struct ClassUses {
  /// Classes that code relies on having just the members that they have.
  std::map<ClassId, Note> PlainData;
  std::set<ChildUse> Children;
  /// From a parameter to its arguments, and from a module to its submodules.
  std::map<Modules, std::set<Modules>> Flows;
  /// Functions that take any module, and do nothing if it is a quantizer.
  std::set<FunctionId> IgnoreQuantizers;
  /// The classes of one object that register children with the same Module,
  /// and where they meet. A template is listed once for each instantiation.
  std::map<std::vector<ClassId>, Place> SharedModules;

  void merge(ClassUses Other);
};

struct Program {
  std::map<std::string, FileRef> Files;
  /// Files that two translation units read with different contents.
  std::set<std::string> Changed;
  /// One entry for each meaning that the preprocessor gave a function.
  std::multimap<FunctionId, Function> Functions;
  std::map<ClassId, Class> Classes;
  /// By file: what the preprocessor skipped.
  std::map<std::string, std::set<Range>> Inactive;
  /// By file, and without overlap: what `attnquant: off` covers.
  std::map<std::string, std::set<Range>> Suppressed;
  ClassUses Uses;
  /// From a virtual method to each of its overrides.
  std::set<std::pair<FunctionId, FunctionId>> Overrides;

  void add(Function F);
  void suppress(const std::string &Path, Range Bytes);
  void merge(Program Other);

  std::vector<const Function *> definitions(const FunctionId &Id) const;
  /// What a Call may run: for a virtual call on `this`, also the overrides in
  /// the classes that derive from the caller's.
  std::vector<const Function *> callees(const Node &Call,
                                        const Function &Caller) const;
  bool isSuppressed(const SourceFile &File, unsigned Offset) const;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_PROGRAM_H
