# What an agent may do in each phase. A conversation starts in the first.
phases:
  planning:
    description: Read, and make a plan.
    # Tools by name. A name may end in `*`.
    tools: &reading
      [Read, Grep, Glob, LS, LSP, NotebookRead, WebFetch, WebSearch, Task, Agent, Skill, ToolSearch, TodoRead,
       TodoWrite, TaskCreate, TaskGet, TaskList, TaskUpdate, TaskOutput, TaskStop, BashOutput, KillShell, KillBash,
       AskUserQuestion, EnterPlanMode, ExitPlanMode, ListMcpResourcesTool, ReadMcpResourceTool]
    # Built-in kinds of shell command: read, edit and tests.
    shell: [read]
    next:
      implementation:

  implementation:
    description: Edit files inside the project, and build.
    tools: [*reading, Edit, MultiEdit, Write, NotebookEdit]
    shell: [read, edit, tests]
    # More commands, compared word by word. A last `*` stands for any further arguments.
    commands:
      [cargo build *, cargo check *, cargo clippy *, cargo fmt *, cargo doc *, rustfmt *,
       go build *, go vet *, go fmt *, go mod tidy, gofmt *,
       npm run build, npm run lint, npm run format, npm run typecheck, pnpm build, pnpm lint, pnpm run build,
       pnpm run lint, yarn build, yarn lint, tsc *, npx tsc *, eslint *, npx eslint *, prettier *, npx prettier *,
       ruff check *, ruff format *, black *, isort *, mypy *, flake8 *,
       make, make build, make lint, make fmt, cmake --build build,
       mvn compile, ./mvnw compile, gradle build, ./gradlew build, dotnet build, dotnet format,
       mix compile, mix format, swift build, rubocop *, bundle exec rubocop *]
    next:
      testing:
      planning:

  testing:
    description: Run the tests, and change nothing.
    tools: *reading
    shell: [read, tests]
    on_failed_tests: implementation
    next:
      implementation:
      planning:
      # release: { needs: [tests, approval] }

# The commands whose exit status is a test run's. A run with a filter is allowed, and is not recorded.
tests:
  [cargo test *, cargo nextest run *, go test *,
   npm test *, npm run test *, pnpm test *, pnpm run test *, yarn test *, bun test *, deno test *, node --test *,
   jest *, npx jest *, vitest run *, npx vitest run *,
   pytest *, python -m pytest *, python3 -m pytest *, uv run pytest *, poetry run pytest *,
   python -m unittest *, python3 -m unittest *,
   make test, make check, ctest, mvn test, ./mvnw test, gradle test, ./gradlew test, dotnet test *,
   mix test *, swift test *, rspec *, bundle exec rspec *, bundle exec rake test, vendor/bin/phpunit *]

budgets:
  # How often an agent may take each transition before a person must.
  loops: 25
  # How often it may make one call with no new edit or transition in between.
  repeats: 50

# Oncebox workflows that `oncebox guard mcp` offers as tools.
# effects:
#   refund:
#     description: Refund an order in full.
#     config: oncebox.yaml
#     workflow: refund
#     phases: [release]
#     arguments:
#       type: object
#       required: [order_id]
#       properties: { order_id: { type: string } }
