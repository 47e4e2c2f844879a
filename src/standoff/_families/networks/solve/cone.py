"""The part of a network that a bound depends on: little of it, for a convolution's neuron."""

from standoff._core.jit import kernel
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import DEFAULT, is_relaxed_pool, is_unstable
from standoff._families.networks.flat_network import RELU, shares_runs
from standoff._families.networks.solve.state import Search


@kernel
def collect_cone(s: Search, spec: Specification) -> None:
    """List the cone of the current constraints, and its unstable neurons.

    The sources that it leaves out are constant, so their place in `s.h` is filled once, here.
    """
    b, net, cone, marks, top = s.bounds, s.bounds.net, s.cone, s.cone.marks, 0
    clear_unstable(s)
    for term in range(spec.constraint_starts[s.first], spec.constraint_starts[s.last]):
        mark_sources(s, spec.neurons[term])
        top = max(top, spec.neurons[term])
    free, last = len(marks), 0
    for i in range(top - 1, -1, -1):
        if not marks[i]:
            continue
        marks[i] = False
        if not b.varies[i]:
            s.h[i], b.cuts.tilt[i], s.ascent.best_cuts[i, 1] = b.h_mid[i], 0.0, 0
        elif net.kinds[i] == RELU and b.high[i] <= 0:
            s.h[i] = b.h_mid[i] = b.h_radius[i] = 0.0
        else:
            free -= 1
            cone.members[free] = i
            if is_relaxed_pool(b, i):
                for j in net.members[net.member_starts[i] : net.member_starts[i + 1]]:
                    marks[j] = True
            elif not shares_runs(net, i, last):
                mark_sources(s, last := i)
    cone.count, cone.inputs = len(marks) - free, 0
    for at in range(cone.count):
        i = cone.members[at] = cone.members[free + at]
        cone.inputs += i < net.inputs
        s.unstable[s.unstable_count] = i
        s.unstable_count += is_unstable(b, i)


@kernel
def mark_sources(s: Search, i: int) -> None:
    net, marks = s.bounds.net, s.cone.marks
    for run in range(net.first_run[i], net.last_run[i]):
        for j in range(net.run_source[run], net.run_source[run] + net.run_length[run]):
            marks[j] = True


@kernel
def clear_unstable(s: Search) -> None:
    for i in s.unstable[: s.unstable_count]:
        s.bounds.rule[i] = DEFAULT
    s.unstable_count = 0
