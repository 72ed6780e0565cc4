"""Pulumi's part in `up`: reading the state, listing the program's servers, and applying plans."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from llamalift.infra.driver.events import Busy, PulumiFailed, RunSummary
from llamalift.infra.driver.program import is_standard
from llamalift.infra.driver.running import wait_for_pulumi
from llamalift.infra.driver.workspace import Export, Workspace
from llamalift.infra.sidecar.handover import hand_over
from llamalift.infra.sidecar.process import Sidecar
from llamalift.plan.plan import Plan
from llamalift.planner.replicas import plan_replicas
from llamalift.project import keys, records
from llamalift.spec.stack import Spec
from llamalift.targets.polling import side_by_side
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine, split_replica_name
from llamalift.workflows.changes import is_set_up
from llamalift.workflows.health import is_still_proven
from llamalift.workflows.stack import Server, Stack
from llamalift.workflows.up.proposal import Proposal
from llamalift.workflows.up.replicas import label_replicas


@dataclass(frozen=True)
class PulumiRun:
    """Runs Pulumi for one `up` of one stack."""

    stack: Stack
    spec: Spec
    console: Console
    workspace: Workspace
    export: Export | None
    """A reading of the state that was started earlier, and is still good."""

    @classmethod
    def prepare(
        cls, stack: Stack, spec: Spec, console: Console, export: Export | None
    ) -> "PulumiRun":
        """Find or fetch Pulumi, and wait for any other that is changing the stack."""
        with console.working():
            report = console.report("pulumi")
            workspace = Workspace(stack.project, spec.mirrors.conda, report)
            has_waited = wait_for_pulumi(stack.project, stack.name, report)
        return cls(stack, spec, console, workspace, None if has_waited else export)

    @contextmanager
    def reading_state(self) -> Iterator[None]:
        """Read the stack's state while the block runs, and create the stack if it is new."""

        def read_or_create() -> None:
            state = self.stack.reload(self.workspace, self.export)
            if state.unreadable:
                self.workspace.create_stacks([self.stack.name])  # which says what is damaged
            elif not state.exists:
                self.workspace.create_stack(self.stack.name)

        with ThreadPoolExecutor(1) as pool:
            reading = pool.submit(read_or_create)
            yield
            with self.console.working():
                reading.result()

    def list_declared_servers(self, plan: Plan, intent: Intent) -> dict[str, Plan]:
        """Return the plan of each server that the Pulumi program declares, by its name.

        The program that `init` writes declares the replicas of `plan`. Any other takes a preview.
        """
        if is_standard(self.stack.project):
            assert intent.replicas is not None
            return plan_replicas(self.stack.project, self.spec, plan, intent.replicas)

        def show_progress(message: str, *, ephemeral: bool) -> None:
            # The real run says the rest again.
            if ephemeral:
                self.console.status(message)

        with self.console.working():
            self.console.status("pulumi: finding the machines that the program declares")
            return self.workspace.survey(self.stack.name, intent, show_progress)

    def apply(
        self, proposal: Proposal, intent: Intent, wanted_keys: keys.Wanted, sidecar: Sidecar
    ) -> RunSummary:
        """Run `pulumi up`, held to the agreement in `intent`. That uses the sidecar up."""
        state = self.stack.state()
        run = partial(self._run, proposal, intent, wanted_keys)
        with self.console.working():
            self.console.status("pulumi: comparing the stack with its machine")
            if state.pending:
                self.workspace.recover(self.stack.name, pending=True)
            servers = self._find_unchanged_servers(proposal, wanted_keys)
            if not servers:
                has_more_to_learn = bool(state.machines or state.foreign or state.unreadable)
                return run(sidecar, refresh=has_more_to_learn)
            # A refresh would ask the cloud what it has just been asked. So Pulumi runs without
            # one while the host is checked, and runs again only if the host does not pass.
            with ThreadPoolExecutor(1) as pool:
                checks = pool.submit(
                    side_by_side, lambda each: is_still_proven(each, intent), servers
                )
                summary = run(sidecar, refresh=False)
                if all(check.result() for check in checks.result()):
                    return summary
            return run(Sidecar(self.stack.project), refresh=True)

    def read_stack_after(self, run: RunSummary) -> Stack:
        """Return the stack as a run left it, to be described. It may lack its keys."""
        state = self.stack.state().after_run(list(run.resources.values()))
        if state:
            self.stack.forget_state()
            return Stack(self.stack.project, self.stack.name, state)
        self.stack.reload(self.workspace)
        return self.stack

    def _find_unchanged_servers(self, proposal: Proposal, wanted_keys: keys.Wanted) -> list[Server]:
        """Return the replicas of the only server if, by the state alone, there is nothing to do."""
        state = self.stack.state()
        if state.foreign or not proposal.keeps_machines:
            return []
        servers = {each.name: each for each in self.stack.replicas().values()}
        machines = {each.name: each for each in state.machines.values()}
        is_one_each = len(state.machines) == len(machines)
        if not (is_one_each and servers.keys() == machines.keys() == proposal.plans.keys()):
            return []

        def is_unchanged(server: Server) -> bool:
            plan = proposal.plans[server.name].on(server.machine)
            return (
                server.deployment is not None
                and server.deployment.ready
                and server.deployment.plan.server_digest() == plan.server_digest()
                and machines[server.name] == server.machine
                and keys.are_current(server.keys, wanted_keys)
            )

        return list(servers.values()) if all(map(is_unchanged, servers.values())) else []

    def _run(
        self,
        proposal: Proposal,
        intent: Intent,
        wanted_keys: keys.Wanted,
        sidecar: Sidecar,
        *,
        refresh: bool,
    ) -> RunSummary:
        def show(message: str, *, ephemeral: bool) -> None:
            if ephemeral:
                self.console.status(message)
            elif message not in proposal.warnings:  # the provider repeats some, for plain Pulumi
                self.console.note(message)

        # Those that go are named too.
        labels = label_replicas(dict.fromkeys([*proposal.plans, *self.stack.servers()]))
        try:
            with closing(sidecar):
                ports = hand_over(sidecar, self.spec, proposal.plans, intent, wanted_keys)
                return self.workspace.up(
                    self.stack.name, intent, show, refresh=refresh, replicas=labels, ports=ports
                )
        except Busy:
            raise
        except PulumiFailed as error:
            # The provider does this too, but not when Pulumi or a resource of the user's fails.
            for outcome in self._stop_after_failure(proposal.plans, intent, error.resources):
                error.note(outcome)
            raise

    def _stop_after_failure(
        self, plans: dict[str, Plan], intent: Intent, failed: Collection[str]
    ) -> list[str]:
        """Stop each machine whose own guard has `on_failure: destroy`, and say how that went.

        Of several replicas, those stay that are proven, and of which no resource has `failed`.
        """
        self.stack.forget_state()  # the failed run may have made the keys
        outcomes = []
        for machine in records.load(self.stack.project, self.stack.name):
            plan = plans.get(machine.name)
            if plan and plan.guard.on_failure == "destroy" and machine.id:
                if self._is_sound_replica(machine, plans, failed):
                    continue
                target = self.stack.target(machine, intent)
                if outcome := target.after_failure(machine, plan, self.console.report("machine")):
                    outcomes.append(outcome)
        return outcomes

    def _is_sound_replica(
        self, machine: Machine, names: Collection[str], failed: Collection[str]
    ) -> bool:
        """Return whether the machine is one of several replicas, and had no part in the failure."""
        if sum(split_replica_name(name)[0] == machine.server_name for name in names) < 2:
            return False
        # Late, since an `up` with nothing to do would wait for it.
        from llamalift.infra.hook_digests import is_hook_of

        has_failed = any(name == machine.name or is_hook_of(name, machine.name) for name in failed)
        server = self.stack.servers().get(machine.name)
        return not has_failed and server is not None and is_set_up(server)
