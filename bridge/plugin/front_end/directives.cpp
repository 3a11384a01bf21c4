// Walks a program, and has each device directive respelt with what is known around it.

#include "directives.h"
#include "respelling.h"

#include "flang/Parser/parse-tree-visitor.h"
#include "flang/Semantics/tools.h"

namespace fxla {
namespace {

using namespace respelling;

// Collects the variables and common blocks that `declare target` directives name.
void addDeclared(const OpenMPDeclareTargetConstruct *declared, std::set<std::string> &names) {
  auto add = [&](const OmpObject *object) {
    if (const Name *name = object ? Unwrap<Name>(*object) : nullptr)
      names.insert(name->ToString());
  };
  if (!declared)
    return;
  for (const OmpArgument &argument : declared->v.Arguments().v)
    add(Unwrap<OmpObject>(argument));
  for (const OmpClause &clause : declared->v.Clauses().v)
    if (const OmpObjectList *list = omp::GetOmpObjectList(clause))
      for (const OmpObject &object : list->v)
        add(&object);
}

struct Visitor {
  Respelt results;
  std::vector<Directive> enclosing{Directive::OMPD_unknown};
  std::vector<Declarations> procedures{{}};
  unsigned version;

  template <typename Node> bool Pre(Node &) { return true; }
  template <typename Node> void Post(Node &) {}
  bool Pre(Expr &) { return false; }

  void Post(CycleStmt &cycle) {
    if (!cycle.v && !loops.empty() && loopDepth == loops.back().depth + 1)
      loops.back().hasCycle = true;
  }

  void Post(Module &module) {
    auto &part = std::get<SpecificationPart>(module.t);
    auto &declarations = std::get<std::list<DeclarationConstruct>>(part.t);
    std::set<std::string> names;
    for (const auto &construct : std::get<std::list<OpenMPDeclarativeConstruct>>(part.t))
      addDeclared(Unwrap<OpenMPDeclareTargetConstruct>(construct), names);
    for (const auto &construct : declarations)
      addDeclared(Unwrap<OpenMPDeclareTargetConstruct>(construct), names);
    for (const std::string &name : names)
      declarations.push_back(emptyType(declaredMark + name, std::get<Statement<ModuleStmt>>(module.t).source));
  }

  bool Pre(ProgramUnit &) { return enterProcedure(); }
  bool Pre(ModuleSubprogram &) { return enterProcedure(); }
  bool Pre(InternalSubprogram &) { return enterProcedure(); }
  bool Pre(InterfaceBody &) { return enterProcedure(); }
  void Post(ProgramUnit &) { procedures.pop_back(); }
  void Post(ModuleSubprogram &) { procedures.pop_back(); }
  void Post(InternalSubprogram &) { procedures.pop_back(); }
  void Post(InterfaceBody &) { procedures.pop_back(); }

  void Post(DummyArg &dummy) {
    if (auto *name = std::get_if<Name>(&dummy.u))
      procedures.back().dummies.insert(name->ToString());
  }

  void Post(FunctionStmt &function) {
    for (const Name &name : std::get<std::list<Name>>(function.t))
      procedures.back().dummies.insert(name.ToString());
  }

  void Post(TypeDeclarationStmt &statement) {
    const ArraySpec *common = nullptr;
    for (const AttrSpec &attribute : std::get<std::list<AttrSpec>>(statement.t))
      common = common ? common : std::get_if<ArraySpec>(&attribute.u);
    for (const EntityDecl &entity : std::get<std::list<EntityDecl>>(statement.t)) {
      const auto &own = std::get<std::optional<ArraySpec>>(entity.t);
      declareShape(std::get<Name>(entity.t), own ? &*own : common);
    }
  }

  void Post(DimensionStmt::Declaration &array) { declareShape(std::get<Name>(array.t), &std::get<ArraySpec>(array.t)); }

  bool Pre(DoConstruct &) { return ++loopDepth; }
  void Post(DoConstruct &) { --loopDepth; }

  // OpenMP 5.2 renamed `to`, and flang would warn a program that named no version.
  void Post(OpenMPDeclareTargetConstruct &construct) {
    auto &list = std::get<std::optional<OmpClauseList>>(construct.v.t);
    if (!list || version < 52)
      return;
    for (OmpClause &clause : list->v)
      if (auto *to = std::get_if<OmpClause::To>(&clause.u))
        clause.u = OmpClause::Enter(OmpEnterClause(std::optional<std::list<OmpEnterClause::Modifier>>(),
                                                   std::move(std::get<OmpObjectList>(to->v.t))));
  }

  // Likewise `master`. flang cannot lower `taskloop simd`, where `simd` only grants a freedom.
  void Post(OmpDirectiveName &name) {
    llvm::SmallVector<Directive> leaves(llvm::omp::getLeafConstructsOrSelf(name.v));
    if (version >= 52)
      std::replace(leaves.begin(), leaves.end(), Directive::OMPD_master, Directive::OMPD_masked);
    if (llvm::is_contained(leaves, Directive::OMPD_taskloop))
      llvm::erase(leaves, Directive::OMPD_simd);
    if (llvm::ArrayRef(leaves) != llvm::omp::getLeafConstructsOrSelf(name.v))
      name.v = llvm::omp::getCompoundConstruct(leaves);
  }

  // `declare simd` only grants a freedom.
  void Post(SpecificationPart &part) {
    auto isHint = [](const auto &node) { return Unwrap<OpenMPDeclareSimdConstruct>(node); };
    std::get<std::list<OpenMPDeclarativeConstruct>>(part.t).remove_if(isHint);
    std::get<std::list<DeclarationConstruct>>(part.t).remove_if(isHint);
  }

  void Post(CommonStmt::Block &block) {
    if (auto &[name, objects] = block.t; name) {
      Declarations &declared = procedures.back();
      if (declared.ownBlocks.insert(name->ToString()).second)
        declared.commonBlocks.erase(name->ToString());
      for (const CommonBlockObject &object : objects)
        declared.commonBlocks[name->ToString()].push_back(std::get<Name>(object.t));
    }
  }

  // OpenMP defines a `-` reduction to add its parts.
  void Post(OmpReductionIdentifier &identifier) {
    using Operator = DefinedOperator::IntrinsicOperator;
    auto *defined = std::get_if<DefinedOperator>(&identifier.u);
    if (auto *intrinsic = defined ? std::get_if<Operator>(&defined->u) : nullptr; intrinsic && *intrinsic == Operator::Subtract)
      *intrinsic = Operator::Add;
  }

  // `order` and `affinity` are hints.
  void Post(OmpClauseList &list) {
    list.v.remove_if([](const OmpClause &clause) {
      return llvm::is_contained({Clause::OMPC_order, Clause::OMPC_affinity}, clause.Id());
    });
  }

  bool Pre(OmpBlockConstruct &construct) { return enter(construct.BeginDir()); }
  bool Pre(OpenMPLoopConstruct &construct) {
    // `HiddenParallelLoops` had it parsed as `teams loop`, which started three letters into `parallel`.
    auto &name = std::get<OmpDirectiveName>(std::get<OmpBeginLoopDirective>(construct.t).t);
    if (name.v == Directive::OMPD_teams_loop && name.source.front() != 't') {
      name.v = Directive::OMPD_parallel_loop;
      name.source = CharBlock(name.source.begin() - 3, name.source.end());
    }
    loops.push_back({loopDepth});
    return enter(construct.BeginDir());
  }
  void Post(OmpBlockConstruct &) { enclosing.pop_back(); }

  void Post(OpenMPLoopConstruct &construct) {
    enclosing.pop_back();
    bool hasCycle = loops.pop_back_val().hasCycle;
    auto &[begin, body, end] = construct.t;
    if (!hasCycle || begin.DirId() != Directive::OMPD_do_simd)
      return;
    // flang refuses `cycle` in `do simd`, and takes it in `do`.
    std::get<OmpDirectiveName>(begin.t).v = Directive::OMPD_do;
    if (end)
      std::get<OmpDirectiveName>(end->t).v = Directive::OMPD_do;
    if (auto &list = std::get<std::optional<OmpClauseList>>(begin.t))
      list->v.remove_if([](const OmpClause &clause) {
        return llvm::is_contained({Clause::OMPC_if, Clause::OMPC_safelen, Clause::OMPC_simdlen, Clause::OMPC_aligned,
                                                Clause::OMPC_nontemporal},
                                               clause.Id());
      });
  }

  void Post(Block &block) {
    for (auto next = block.begin(); next != block.end();) {
      auto statement = next++;
      auto *executable = std::get_if<ExecutableConstruct>(&statement->u);
      auto *construct = executable ? std::get_if<common::Indirection<OpenMPConstruct>>(&executable->u) : nullptr;
      if (auto replacement = construct ? respell(construct->value()) : std::nullopt) {
        block.splice(statement, *replacement);
        block.erase(statement);
      }
    }
  }

private:
  // A loop construct: how many `do` loops are around it, and whether its own has a `cycle` with no name.
  struct Loop {
    unsigned depth;
    bool hasCycle = false;
  };
  llvm::SmallVector<Loop> loops;
  unsigned loopDepth = 0;

  bool enterProcedure() {
    procedures.push_back(procedures.back());
    procedures.back().ownBlocks.clear();
    procedures.back().ownVariables.clear();
    return true;
  }

  // The first declaration of a name in a procedure hides the host's.
  void declareShape(const Name &name, const ArraySpec *shape) {
    Declarations &declared = procedures.back();
    if (declared.ownVariables.insert(name.ToString()).second)
      declared.assumedSizeRanks.erase(name.ToString());
    if (auto *assumed = shape ? std::get_if<AssumedSizeSpec>(&shape->u) : nullptr)
      declared.assumedSizeRanks[name.ToString()] = std::get<0>(assumed->t).size() + 1;
    else if (shape && std::holds_alternative<ImpliedShapeSpec>(shape->u))
      declared.assumedSizeRanks[name.ToString()] = 1;
  }

  bool enter(const OmpDirectiveSpecification &begin) {
    // A `loop` construct binds through these.
    bool isTransparent = begin.DirId() == Directive::OMPD_target_data || begin.DirId() == Directive::OMPD_taskgroup;
    enclosing.push_back(isTransparent ? enclosing.back() : begin.DirId());
    return true;
  }

  // Whether a directive's `simd` part is dropped.
  static bool isWithoutSimd(Directive id) {
    auto leaves = llvm::omp::getLeafConstructs(id);
    return llvm::is_contained(leaves, Directive::OMPD_simd) && id != Directive::OMPD_target_simd &&
           (leaves.front() == Directive::OMPD_target || llvm::is_contained(leaves, Directive::OMPD_distribute));
  }

  // With no lanes, `ordered simd` has nothing to put in order.
  static std::optional<Block> orderLanes(OmpDirectiveSpecification &begin, Block &body) {
    auto &list = std::get<std::optional<OmpClauseList>>(begin.t);
    if (!list || list->v.empty())
      return std::nullopt;
    list->v.remove_if([](const OmpClause &clause) { return clause.Id() == Clause::OMPC_simd; });
    return list->v.empty() ? std::optional(std::move(body)) : std::nullopt;
  }

  std::optional<Block> respell(OpenMPConstruct &construct) {
    if (auto *loop = std::get_if<OpenMPLoopConstruct>(&construct.u)) {
      auto &[begin, body, end] = loop->t;
      return body.empty() ? std::nullopt : respell(begin, body, end ? &*end : nullptr);
    }
    if (auto *block = std::get_if<OmpBlockConstruct>(&construct.u)) {
      auto &[begin, body, end] = block->t;
      if (begin.DirId() == Directive::OMPD_ordered && isWithoutSimd(enclosing.back()))
        return orderLanes(begin, body);
      auto *only = body.size() == 1 ? std::get_if<ExecutableConstruct>(&body.front().u) : nullptr;
      bool isClosed = end || (only && std::holds_alternative<common::Indirection<BlockConstruct>>(only->u));
      return isClosed ? respell(begin, body, end ? &*end : nullptr) : std::nullopt;
    }
    auto *standalone = std::get_if<OpenMPStandaloneConstruct>(&construct.u);
    auto *simple = standalone ? std::get_if<OpenMPSimpleStandaloneConstruct>(&standalone->u) : nullptr;
    Block nothing;
    return simple ? respell(simple->v, nothing, nullptr) : std::nullopt;
  }

  std::optional<Block> respell(OmpDirectiveSpecification &begin, Block &body, OmpDirectiveSpecification *end) {
    Respelling respelling(begin, enclosing.back(), procedures.back(), results);
    if (!respelling.applies(begin))
      return std::nullopt;
    respelling.takeClauses(begin);
    if (end)
      respelling.takeClauses(*end);
    return respelling.build(std::move(body));
  }
};

Category categoryOf(const semantics::Symbol &variable) {
  if (semantics::IsAllocatable(variable))
    return Category::Allocatable;
  if (semantics::IsPointer(variable))
    return Category::Pointer;
  const semantics::DeclTypeSpec *type = variable.GetType();
  bool isNumber = type && type->AsIntrinsic() && type->category() != semantics::DeclTypeSpec::Character;
  return isNumber && variable.Rank() == 0 ? Category::Scalar : Category::Aggregate;
}

} // namespace

HiddenParallelLoops::HiddenParallelLoops(CharBlock cooked) {
  llvm::StringRef rest(cooked.begin(), cooked.size());
  while (!rest.empty()) {
    llvm::StringRef line;
    std::tie(line, rest) = rest.split('\n');
    if (line = line.ltrim(); !line.consume_front("!$omp"))
      continue;
    line = line.ltrim();
    line.consume_front("end");
    line = line.ltrim();
    if (llvm::StringRef after = line; after.consume_front("parallel") && after.ltrim().starts_with("loop"))
      places.push_back(const_cast<char *>(line.data()));
  }
  for (char *place : places)
    llvm::copy(llvm::StringRef("   teams"), place);
}

HiddenParallelLoops::~HiddenParallelLoops() {
  for (char *place : places)
    llvm::copy(llvm::StringRef("parallel"), place);
}

Respelt respellDirectives(Program &program, unsigned version) {
  Visitor visitor;
  visitor.version = version;
  Walk(program, visitor);
  return std::move(visitor.results);
}

void settleSharing(const Target &target, semantics::SemanticsContext &context) {
  using Flag = semantics::Symbol::Flag;
  for (auto &[name, symbol] : context.FindScope(target.directive)) {
    // `parallel` privatises the variables of `do` loops, and `target` may map them.
    if (symbol->test(Flag::OmpPreDetermined))
      symbol->flags() = (symbol->flags() & ~semantics::Symbol::Flags{Flag::OmpPrivate, Flag::OmpPreDetermined}) |
                        semantics::Symbol::Flags{Flag::OmpShared};
    const semantics::Symbol &variable = symbol->GetUltimate();
    Category category = categoryOf(variable);
    // The plugin copies scalars itself.
    bool isCopied = category != Category::Scalar && (target.firstprivateCategories.count(category) || target.firstprivateCategories.count(Category::All));
    if (isCopied && symbol->test(Flag::OmpShared) && !target.named.count(name.ToString()) &&
        !variable.test(Flag::OmpDeclareTarget) && !semantics::IsAssumedSizeArray(variable))
      symbol->flags().reset(Flag::OmpShared).set(Flag::OmpFirstPrivate).set(Flag::OmpImplicit);
  }
}

} // namespace fxla
