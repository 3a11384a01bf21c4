// flang's own action has no hook between parsing, checking and lowering. So a file with OpenMP goes through flang's
// stages one at a time. The statements of workdistribute regions are checked here.

#pragma once

#include "directives.h"

#include "flang/Frontend/CompilerInstance.h"
#include "flang/Frontend/FrontendActions.h"
#include "flang/Lower/Bridge.h"
#include "flang/Lower/Mangler.h"
#include "flang/Lower/Support/Verifier.h"
#include "flang/Optimizer/Passes/Pipelines.h"
#include "flang/Optimizer/Support/Utils.h"
#include "flang/Parser/parse-tree-visitor.h"
#include "flang/Parser/parsing.h"
#include "flang/Semantics/openmp-dsa.h"
#include "flang/Semantics/tools.h"

extern "C" bool fxla_mend_lowering(void *module, bool offloadsConcurrentLoops);

namespace fxla {

using namespace Fortran;
using namespace parser::literals;

// Finds what can never be right in a region.
struct RegionRules {
  evaluate::FoldingContext &folding;
  parser::Messages errors{};
  // The construct that was entered last is not allowed, and its first statement has yet to say where it is.
  bool refusesNext = false;
  parser::CharBlock statement{};

  template <typename... Allowed, typename Node> static bool isOneOf(const Node &node) {
    return (std::holds_alternative<common::Indirection<Allowed>>(node.u) || ...);
  }

  void refuse(parser::CharBlock place) {
    errors.Say(place, "A WORKDISTRIBUTE region may hold only assignments, WHERE, FORALL, BLOCK and calls to pure "
                      "procedures"_err_en_US);
  }

  template <typename Reference> bool refuseImpure(const Reference *reference) {
    auto name = reference ? evaluate::FindImpureCall(folding, *reference) : std::nullopt;
    if (name)
      errors.Say(statement, "Impure procedure '%s' may not be called in a WORKDISTRIBUTE region"_err_en_US, *name);
    return name.has_value();
  }

  template <typename Node> bool Pre(const Node &) { return true; }
  template <typename Node> void Post(const Node &) {}

  template <typename Inner> bool Pre(const parser::Statement<Inner> &node) {
    statement = node.source;
    if (std::exchange(refusesNext, false))
      refuse(statement);
    return true;
  }

  bool Pre(const parser::OmpDirectiveName &name) {
    if (std::exchange(refusesNext, false))
      refuse(name.source);
    return false;
  }

  bool Pre(const parser::ExecutableConstruct &node) {
    using namespace parser;
    refusesNext |= !std::holds_alternative<Statement<ActionStmt>>(node.u) &&
                   !isOneOf<BlockConstruct, WhereConstruct, ForallConstruct, CompilerDirective>(node);
    return true;
  }

  bool Pre(const parser::ActionStmt &node) {
    using namespace parser;
    bool isAllowed = std::holds_alternative<ContinueStmt>(node.u) ||
                     isOneOf<AssignmentStmt, CallStmt, WhereStmt, ForallStmt>(node);
    if (!isAllowed)
      refuse(statement);
    return isAllowed;
  }

  bool Pre(const parser::AssignmentStmt &node) {
    const evaluate::Assignment *assignment = semantics::GetAssignment(node);
    return !refuseImpure(assignment ? std::get_if<evaluate::ProcedureRef>(&assignment->u) : nullptr);
  }

  bool Pre(const parser::CallStmt &node) { return !refuseImpure(node.typedCall.get()); }

  bool Pre(const parser::Expr &node) {
    refuseImpure(semantics::GetExpr(nullptr, node));
    return false;
  }
};

// A construct's name for a shared variable lacks OPTIONAL, so flang would hand an absent one to an intrinsic as present.
inline void keepOptional(semantics::Scope &scope) {
  using semantics::Attr;
  if (scope.kind() == semantics::Scope::Kind::OtherConstruct)
    for (auto &[name, symbol] : scope)
      if (semantics::GetSymbolDSA(*symbol).test(semantics::Symbol::Flag::OmpShared) &&
          symbol->GetUltimate().attrs().test(Attr::OPTIONAL))
        symbol->attrs().set(Attr::OPTIONAL);
  for (semantics::Scope &inner : scope.children())
    keepOptional(inner);
}

// Leaves the checked parse tree in the compiler instance.
class Analysis : public frontend::FrontendAction {
  void executeAction() override {}

  bool beginSourceFileAction() override {
    frontend::CompilerInstance &instance = getInstance();
    if (!runPrescan())
      return false;
    if (HiddenParallelLoops hidden(instance.getParsing().cooked().AsCharBlock()); !runParse(/*emitMessages=*/false))
      return false;
    Respelt respelt =
        respellDirectives(*instance.getParsing().parseTree(), instance.getInvocation().getLangOpts().OpenMPVersion);
    if (!runSemanticChecks())
      return false;
    for (const Target &target : respelt.targets)
      settleSharing(target, instance.getSemanticsContext());
    keepOptional(instance.getSemanticsContext().globalScope());

    RegionRules rules{instance.getSemanticsContext().foldingContext()};
    for (const parser::Block *region : respelt.regions)
      parser::Walk(*region, rules);
    if (rules.errors.empty())
      return generateRtTypeTables();
    clang::DiagnosticsEngine &diagnostics = instance.getDiagnostics();
    diagnostics.Report(diagnostics.getCustomDiagID(clang::DiagnosticsEngine::Error, "Semantic errors in %0"))
        << getCurrentFile();
    rules.errors.Emit(instance.getSemaOutputStream(), instance.getAllCookedSources());
    return false;
  }
};

// HLFIR has no intents for a subroutine that another file defines. This gives its declaration those that say a call
// may assign an argument.
inline void markOutputs(const semantics::Scope &scope, mlir::SymbolTable &functions) {
  for (const auto &[name, symbol] : scope) {
    const auto *details = symbol->detailsIf<semantics::SubprogramDetails>();
    if (!details || details->isFunction() || semantics::IsDummy(*symbol) || symbol->attrs().test(semantics::Attr::ABSTRACT))
      continue;
    auto function = functions.lookup<mlir::func::FuncOp>(Fortran::lower::mangle::mangleName(*symbol));
    for (auto [position, dummy] : llvm::enumerate(details->dummyArgs()))
      if (function && dummy && position < function.getNumArguments() &&
          (semantics::IsIntentOut(*dummy) || semantics::IsIntentInOut(*dummy)))
        function.setArgAttr(position, semantics::IsIntentOut(*dummy) ? "fxla.out" : "fxla.inout",
                            mlir::UnitAttr::get(function.getContext()));
  }
  for (const semantics::Scope &inner : scope.children())
    if (inner.IsModule() || inner.kind() == semantics::Scope::Kind::Subprogram ||
        inner.kind() == semantics::Scope::Kind::MainProgram)
      markOutputs(inner, functions);
}

// Marks the globals that a module declares `target`, whichever file defines them.
inline void markDeclared(const semantics::Scope &scope, mlir::SymbolTable &globals) {
  auto mark = [&](const auto &entry) {
    const auto &[name, symbol] = entry;
    bool isStorage = symbol->template has<semantics::ObjectEntityDetails>() ||
                     symbol->template has<semantics::CommonBlockDetails>();
    if (std::string type = declaredMark + name.ToString(); isStorage && scope.find(type) != scope.end())
      if (mlir::Operation *global = globals.lookup(Fortran::lower::mangle::mangleName(*symbol)))
        global->setAttr("fxla.declared", mlir::UnitAttr::get(global->getContext()));
  };
  if (scope.IsModule()) {
    llvm::for_each(scope, mark);
    llvm::for_each(scope.commonBlocks(), mark);
  }
  for (const semantics::Scope &inner : scope.children())
    markDeclared(inner, globals);
}

// flang heeds `requires` only in a file's first program unit, and only beside a target construct.
inline bool requiresUnifiedMemory(const semantics::Scope &scope) {
  auto says = [](const auto &details) {
    if constexpr (std::is_base_of_v<semantics::WithOmpDeclarative, std::decay_t<decltype(details)>>)
      return details.ompRequires() && details.ompRequires()->test(llvm::omp::Clause::OMPC_unified_shared_memory);
    return false;
  };
  return (scope.symbol() && std::visit(says, scope.symbol()->details())) ||
         llvm::any_of(scope.children(), requiresUnifiedMemory);
}

// A handler of MLIR's diagnostics that leaves the printing to the next one.
inline auto noteErrorsIn(bool &flag) {
  return [&flag](mlir::Diagnostic &diagnostic) {
    flag |= diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error;
    return mlir::failure();
  };
}

// The HLFIR for the tree that `Analysis` left. Null after an error, which MLIR has printed.
inline mlir::OwningOpRef<mlir::ModuleOp> lowerTree(frontend::CompilerInstance &instance, mlir::MLIRContext &context) {
  frontend::CompilerInvocation &flags = instance.getInvocation();
  semantics::SemanticsContext &semantics = instance.getSemanticsContext();
  const llvm::TargetMachine &machine = instance.getTargetMachine();
  fir::KindMapping kinds(&context, llvm::ArrayRef<fir::KindTy>(fir::fromDefaultKinds(semantics.defaultKinds())));
  auto bridge = Fortran::lower::LoweringBridge::create(
      context, semantics, semantics.defaultKinds(), semantics.intrinsics(), semantics.targetCharacteristics(),
      instance.getAllCookedSources(), flags.getTargetOpts().triple, kinds, flags.getLoweringOpts(),
      flags.getFrontendOpts().envDefaults, flags.getFrontendOpts().features, machine, flags.getTargetOpts(),
      flags.getCodeGenOpts());
  setOffloadModuleInterfaceAttributes(bridge.getModule(), flags.getLangOpts());
  setOpenMPVersionAttribute(bridge.getModule(), flags.getLangOpts().OpenMPVersion);
  if (flags.getLangOpts().FastRealMod)
    bridge.getModule()->setAttr("fir.fast_real_mod", mlir::BoolAttr::get(&context, true));
  // flang goes on after some errors, and drops what it could not lower.
  bool hasPrintedError = false;
  mlir::ScopedDiagnosticHandler watcher(&context, noteErrorsIn(hasPrintedError));
  bridge.lower(*instance.getParsing().parseTree(), semantics);

  mlir::OwningOpRef<mlir::ModuleOp> module = bridge.getModuleAndRelease();
  if (requiresUnifiedMemory(semantics.globalScope()))
    llvm::cast<mlir::omp::OffloadModuleInterface>(module->getOperation())
        .setRequires(mlir::omp::ClauseRequires::unified_shared_memory);
  using Mapping = frontend::CodeGenOptions::DoConcurrentMappingKind;
  Mapping concurrent = flags.getCodeGenOpts().getDoConcurrentMapping();
  if (!fxla_mend_lowering(module->getOperation(), concurrent == Mapping::DCMK_Device))
    return nullptr;
  mlir::SymbolTable symbols(*module);
  markOutputs(semantics.globalScope(), symbols);
  markDeclared(semantics.globalScope(), symbols);
  mlir::PassManager passes((*module)->getName(), mlir::OpPassManager::Nesting::Implicit);
  if (concurrent != Mapping::DCMK_None)
    passes.addPass(flangomp::createDoConcurrentConversionPass(/*mapToDevice=*/false));
  passes.addPass(std::make_unique<Fortran::lower::VerifierPass>());
  return !hasPrintedError && mlir::succeeded(passes.run(*module)) ? std::move(module) : nullptr;
}

} // namespace fxla
