"""Module and its containers: finding, saving, converting and hooking."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn, optim

Pair = namedtuple("Pair", "left right")


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = [nn.Linear(2, 2), nn.Dropout()]
        self.scale = nn.Parameter(tl.ones(2))
        self.register_buffer("count", tl.zeros(1))
        self.register_buffer("table", tl.arange(2.0).expand(3, 2), persistent=False)
        self.heads = {"a": Pair(nn.Linear(2, 1, bias=False), nn.Parameter(tl.ones(1)))}
        self.note = tl.ones(1)

    def forward(self, x):
        head, shift = self.heads["a"]
        return head(self.body[1](self.body[0](x)) * self.scale) + shift


def tied():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    return model


def names(pairs):
    return [name for name, _ in pairs]


def same(a, b):
    return list(a) == list(b) and all(tl.equal(a[key], b[key]) for key in a)


def train_once(model):
    model(tl.randn(8, 2)).sum().backward()
    optim.SGD(model.parameters(), lr=0.1).step()


def test_members_are_found_in_plain_containers():
    model = Mixed()
    assert names(model.named_parameters()) == ["scale", "heads.a.1", "body.0.weight", "body.0.bias", "heads.a.0.weight"]
    assert names(model.named_parameters("net", recurse=False)) == ["net.scale", "net.heads.a.1"]
    assert names(model.named_buffers()) == ["count", "table"]
    assert names(model.named_modules()) == ["", "body.0", "body.1", "heads.a.0"]
    assert model.get_submodule("body.1") is model.body[1] and model.get_parameter("scale") is model.scale
    assert not model.eval().body[1].training
    before = model.state_dict()
    assert "count" in before and "table" not in before and "note" not in before
    train_once(model)
    assert not any(tl.equal(p, before[name]) for name, p in model.named_parameters())


def test_a_list_adds_no_second_name():
    model = nn.Module()
    model.layers = [nn.Linear(1, 1, bias=False)]
    model.net = nn.Sequential(*model.layers)
    model.weights = list(model.parameters())
    model.net[0].parent = [model]
    model.layers.append(model.layers)
    assert list(model.state_dict()) == ["net.0.weight"]
    assert not model.eval().net.training


def test_a_module_inside_itself_is_named():
    model = nn.Sequential(nn.Linear(1, 1))
    model[0].parent = model
    with pytest.raises(ValueError, match="contains itself, as '0.parent'"):
        list(model.parameters())


def test_a_parameter_cannot_be_lost_by_assignment():
    layer = nn.Linear(1, 1)
    with pytest.raises(TypeError, match="would not be trained"):
        layer.weight = layer.weight * 2
    with tl.no_grad():
        layer.weight -= 1
    layer.bias = None
    assert names(layer.named_parameters()) == ["weight"]


def test_a_write_meant_for_a_parameter_is_not_lost():
    start = tl.zeros(2)
    parameter = nn.Parameter(start)
    for number, source in enumerate([start, nn.Parameter(parameter), nn.Parameter(parameter.data)], 1):
        nn.init.constant_(source, number)
        assert parameter.tolist() == start.tolist() == [number, number]


def test_loading_into_members_that_share_their_values():
    model, whole = nn.Module(), tl.zeros(2, 2)
    model.row, model.spread = members = nn.Parameter(whole[0]), nn.Parameter(tl.zeros(1).expand(2))
    model.register_buffer("other_row", whole[1])
    model.register_buffer("repeated", tl.zeros(1).expand(2))
    state = {name: tl.tensor([1.0, 2.0]) * number for number, name in enumerate(model.state_dict(), 1)}
    model.load_state_dict(state)
    assert all(tl.equal(found, state[name]) for name, found in model.state_dict().items())
    assert whole.tolist() == [[1, 2], [3, 6]] and model.row is members[0] and model.spread is members[1]


def test_a_child_saves_and_loads_what_it_adds_to_its_state():
    class Tagged(nn.Linear):
        def state_dict(self, *args, prefix="", **options):
            state = super().state_dict(*args, prefix=prefix, **options)
            state[prefix + "tag"] = state.pop(prefix + "bias")
            return state

    class Counting(nn.Module):
        count = 0

        def get_extra_state(self):
            return {"count": self.count}

        def set_extra_state(self, state):
            self.count = state["count"]

    model = nn.Sequential(nn.Sequential(Tagged(1, 1)), nn.Linear(1, 1))
    assert list(model.state_dict()) == ["0.0.weight", "0.0.tag", "1.weight", "1.bias"]
    first, second = nn.Sequential(Counting()), nn.Sequential(Counting())
    first[0].count = 3
    second.load_state_dict(first.state_dict())
    assert second[0].count == 3 and second.load_state_dict({}, strict=False).missing_keys == ["0._extra_state"]


def test_zero_grad_can_keep_the_gradient_tensor():
    layer = nn.Linear(1, 1)
    layer(tl.ones(1)).backward()
    grad = layer.bias.grad
    layer.zero_grad(set_to_none=False)
    assert grad is layer.bias.grad and grad.item() == 0


def test_the_private_dicts_of_members_can_be_written():
    model = nn.Sequential(nn.Linear(1, 1), nn.ReLU())
    model._modules["1"], model._modules["last"] = nn.Tanh(), nn.Threshold(5, 7)
    del model._modules["0"]
    assert [type(layer) for layer in model] == [nn.Tanh, nn.Threshold] and model(tl.ones(1)).item() == 7


def test_bilinear_and_dirac():
    layer, a, b = nn.Bilinear(2, 3, 4), tl.randn(5, 2), tl.randn(5, 3)
    assert tl.allclose(layer(a, b)[:, 1], ((a @ layer.weight[1]) * b).sum(1) + layer.bias[1], atol=1e-6)
    conv, x = nn.Conv1d(4, 4, 3, padding=1, groups=2, bias=False), tl.randn(1, 4, 5)
    nn.init.dirac_(conv.weight, groups=2)
    assert tl.allclose(conv(x), x)


def test_buffers_follow_assignment_and_deletion():
    model = nn.Module()
    model.register_buffer("late", None)
    model.kept, model.unsaved = nn.Buffer(tl.ones(1)), nn.Buffer(tl.ones(1), persistent=False)
    assert list(model.state_dict()) == ["kept"]
    model.late = tl.ones(2)
    del model.kept
    model.kept = tl.ones(1)
    assert names(model.named_buffers()) == ["late", "unsaved"]
    assert not list(nn.Module().buffers())


@pytest.mark.parametrize("name", ["", "a.b", "train", "training"])
def test_bad_names(name):
    with pytest.raises(KeyError):
        nn.Module().register_buffer(name, tl.ones(1))


def test_state_dict_is_a_snapshot():
    model = Mixed()
    best = model.state_dict()
    values = {key: x.tolist() for key, x in best.items()}
    train_once(model)
    model.scale.data[0] = 5
    model.count += 1
    assert {key: x.tolist() for key, x in best.items()} == values
    for write in (lambda x: x.zero_(), lambda x: x[0].add_(1), lambda x: x.data.copy_(x)):
        with pytest.raises(RuntimeError, match="load_state_dict"):
            write(best["scale"])
    assert repr(model.load_state_dict(best)) == "<All keys matched successfully>"
    assert same(model.state_dict(), best)
    model.scale.data[0] = 7
    assert best["scale"].tolist() == values["scale"]


def test_a_failed_load_lists_everything_and_changes_nothing():
    model, state = Mixed(), Mixed().state_dict()
    before = model.state_dict()
    del state["count"]
    state |= {"other": tl.ones(1), "body.0.bias": tl.ones(3), "heads.a.1": [1.0]}
    with pytest.raises(
        RuntimeError, match=r"(?s)Missing.*count.*Unexpected.*other.*heads.a.1.*list.*\(2,\), not \(3,\)"
    ):
        model.load_state_dict(state)
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict(state, strict=False)
    assert same(model.state_dict(), before)


def test_partial_load_from_numpy_keeps_objects_and_dtypes():
    layer = nn.Linear(2, 1)
    weight = layer.weight
    assert layer.load_state_dict({"weight": np.ones((1, 2)), "x": 0}, strict=False) == (["bias"], ["x"])
    assert layer.weight is weight and weight.dtype == tl.float32 and weight.tolist() == [[1, 1]]
    layer.load_state_dict({"weight": np.ones((1, 2))}, strict=False, assign=True)
    assert layer.weight.dtype == tl.float64 and layer.weight.requires_grad


def test_load_can_swap_a_modules_own_tensors():
    model = nn.ParameterList([tl.zeros(1), tl.ones(1)])
    model.load_state_dict({"0": model[1], "1": model[0]})
    assert [p.item() for p in model] == [1, 0]


def test_load_into_an_expanded_buffer():
    model = nn.Module()
    model.register_buffer("ids", tl.arange(2).expand(2, 2))
    model.load_state_dict({"ids": tl.eye(2)})
    assert model.ids.tolist() == [[1, 0], [0, 1]] and model.ids.dtype == tl.int64
    with pytest.raises(RuntimeError, match="cannot hold"):
        model.load_state_dict({"ids": tl.eye(2) / 2})


@pytest.mark.parametrize("assign", [False, True])
def test_ties(assign):
    model, state = tied(), tied().state_dict()
    assert len(list(model.parameters())) == 1 and list(state) == ["0.weight", "1.weight"]
    for given in (state, {"1.weight": state["1.weight"]}):
        model.load_state_dict(given, assign=assign)
        assert model[0].weight is model[1].weight and same(model.state_dict(), state)
    with pytest.raises(RuntimeError, match="tied"):
        model.load_state_dict({"0.weight": tl.ones(2, 2), "1.weight": tl.zeros(2, 2)})
    assert same(model.state_dict(), state)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_whole_and_separate(duplicate):
    model = nn.Sequential(tied(), Mixed()).eval()
    train_once(model)
    before, other = model.state_dict(), duplicate(model)
    assert same(other.state_dict(), before) and not other.training and other[0][0].weight is other[0][1].weight
    train_once(other)
    assert same(model.state_dict(), before) and not same(other.state_dict(), before)


def test_conversion():
    model = nn.Sequential(nn.BatchNorm1d(2), Mixed())
    train_once(model)
    scale = model[1].scale
    assert model.to("cpu").to(tl.device("cpu"), non_blocking=True).double().cpu() is model
    assert model[1].scale is scale and scale.dtype == scale.grad.dtype == model[1].table.dtype == tl.float64
    assert model[0].num_batches_tracked.dtype == tl.int64
    train_once(model)
    assert model.to(dtype=tl.float32)(tl.ones(2, 2)).dtype == tl.float32
    with pytest.raises(TypeError, match="float"):
        model.to(tl.int64)
    with pytest.raises(RuntimeError, match="CPU"):
        model.to("cuda")


def test_freezing_and_zero_grad():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    model[0].requires_grad_(False)
    train_once(model)
    model.zero_grad(set_to_none=False)
    assert model[0].bias.grad is None and model[1].bias.grad.tolist() == [0]
    model.zero_grad()
    assert model[1].bias.grad is None


def test_apply_goes_children_first_and_train_respects_overrides():
    class Frozen(nn.Dropout):
        def train(self, mode=True):
            return super().train(False)

    model, seen = nn.Sequential(nn.Sequential(Frozen()), nn.ReLU()), []
    model.apply(seen.append).train()
    assert seen == [model[0][0], model[0], model[1], model]
    assert model.training and not model[0][0].training
    with pytest.raises(ValueError, match="True or False"):
        model.train(tl.ones(3))


def test_forward_hooks():
    layer, x = nn.Identity(), tl.ones(1)
    first = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_hook(lambda module, args, out: out * 10)
    with layer.register_forward_hook(lambda m, args, kwargs, out: out + args[0], prepend=True, with_kwargs=True):
        assert layer(x).item() == 40
    assert layer(x).item() == 20
    first.remove()
    layer.register_forward_pre_hook(lambda m, args, kwargs: ((), {"input": -kwargs["input"]}), with_kwargs=True)
    assert layer(input=x).item() == -10
    assert nn.Identity()(x) is x


def test_a_hook_can_ask_to_run_after_an_error():
    layer, seen = nn.Linear(2, 1), []
    layer.register_forward_hook(lambda module, args, out: seen.append(out), always_call=True)
    with pytest.raises(RuntimeError, match="features"):
        layer(tl.ones(3))
    assert seen == [None]


def test_backward_hooks():
    layer, seen, x = nn.Linear(2, 1), [], tl.ones(1, 2, requires_grad=True)
    layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append((module, *inputs, outputs[0].item())))
    (layer(tl.ones(1, 2)) * 3).sum().backward()
    assert seen == [(layer, None, 3)]
    layer.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 2,))
    (layer(x) + x).sum().backward()
    assert tl.allclose(seen[1][1], 2 * layer.weight) and tl.allclose(x.grad, 4 * layer.weight + 1)


@pytest.mark.parametrize("used", [lambda out, state: out, lambda out, state: state[0]])
def test_backward_hooks_on_nested_results(used):
    layer, seen, x = nn.LSTM(2, 3), [], tl.ones(4, 1, 2, requires_grad=True)
    (plain,) = tl.autograd.grad(used(*layer(x)).sum(), x)
    layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append((inputs, outputs)))
    used(*layer(x)).sum().backward()
    (((found,), (of_output, of_state)),) = seen
    assert tl.allclose(found, plain) and tl.allclose(x.grad, plain)
    assert of_output.shape == (4, 1, 3) and of_state is None


def test_backward_hooks_on_a_dict_and_on_an_object():
    class Named(nn.Module):
        def forward(self, x, kind):
            return kind(double=x * 2, label="text", triple=x * 3)

    layer, seen, x = Named(), [], tl.ones((), requires_grad=True)
    layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append((inputs, outputs)))
    result = layer(x, dict)
    (result["double"] + 10 * result["triple"]).backward()
    layer(x, SimpleNamespace).double.backward()
    assert result["label"] == "text" and seen == [((32, None), (1, None, 10)), ((2, None), (None,))]


def test_a_layer_with_a_backward_hook_still_writes_in_place():
    layer, seen, x = nn.ReLU(inplace=True), [], tl.tensor([-1.0, 2.0], requires_grad=True)
    layer.register_full_backward_hook(lambda module, inputs, outputs: seen.extend([*inputs, *outputs]))
    hidden = x * 1
    assert layer(hidden) is hidden and hidden.tolist() == [0, 2]
    (hidden * 3).sum().backward()
    assert [grad.tolist() for grad in (*seen, x.grad)] == [[0, 3], [3, 3], [0, 3]]


IN_PLACE = [nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.CELU, nn.SELU, nn.SiLU, nn.Mish]
IN_PLACE += [nn.Hardtanh, nn.Hardsigmoid, nn.Hardswish]


@pytest.mark.parametrize("kind", IN_PLACE)
def test_an_activation_in_place_writes_to_its_input(kind):
    x = tl.tensor([[-1.5, 0.5], [2.0, 7.0]], requires_grad=True)
    expected, hidden = 2 * kind()(x[0]), x * 1
    found = hidden[0] + kind(inplace=True)(hidden[0])
    assert tl.equal(found, expected) and tl.equal(hidden[1], x[1])
    assert tl.allclose(*[tl.autograd.grad(y.sum(), x)[0] for y in (found, expected)])
    with pytest.raises(RuntimeError, match="leaf"):
        kind(inplace=True)(x)


def test_a_module_that_keeps_its_result_is_freed_without_the_collector():
    layer = nn.Linear(2, 1)
    layer.last, gone = layer(tl.ones(2)), weakref.ref(layer)
    gc.disable()
    try:
        del layer
        assert gone() is None
    finally:
        gc.enable()


def test_functional_call_reaches_everywhere_and_restores():
    model, x = Mixed().eval(), tl.randn(3, 2)
    parameters = dict(model.named_parameters())
    grads = tl.func.grad(lambda given: tl.func.functional_call(model, given, x).sum())(parameters)
    model(x).sum().backward()
    assert all(tl.allclose(grads[name], p.grad) for name, p in parameters.items())
    with pytest.raises(RuntimeError, match="features"):
        tl.func.functional_call(model, {"heads.a.1": tl.ones(1), "body.0.weight": tl.ones(2, 5)}, x)
    assert all(p is parameters[name] for name, p in model.named_parameters()) and type(model.heads["a"]) is Pair
    with pytest.raises(RuntimeError, match="Unexpected.*scael"):
        tl.func.functional_call(model, {"scael": tl.ones(2)}, x)
    with pytest.raises(RuntimeError, match="Missing.*count"):
        tl.func.functional_call(model, parameters, x, strict=True)


def test_functional_call_and_ties():
    model, given, x = tied(), {"0.weight": 2 * tl.eye(2)}, tl.ones(2)
    assert tl.func.functional_call(model, given, x).tolist() == [4, 4]
    assert tl.allclose(tl.func.functional_call(model, given, x, tie_weights=False), model[1](2 * x))
    with pytest.raises(ValueError, match="tied"):
        tl.func.functional_call(model, given | {"1.weight": tl.eye(2)}, x)


@pytest.mark.parametrize("kind", [lambda items: nn.Sequential(*items), nn.ModuleList])
def test_lists(kind):
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    held = kind([a, b]).append(a).insert(0, c)
    assert list(held) == [c, a, b, a] and len(held) == 4 and held[-2] is held[np.int64(2)] is b
    assert list(held[1:3]) == [a, b] and type(held[:1]) is type(held)
    held[1] = b
    assert held.pop(0) is c
    held += [c]
    del held[1]
    assert list(held + kind([b])) == [b, a, c, b] and names(held.named_children()) == ["0", "1", "2"]
    assert list(reversed(held)) == [c, a, b]
    with pytest.raises(IndexError):
        held[3]
    with pytest.raises(TypeError, match=r"write ReLU\(...\)"):
        held.extend([a, nn.ReLU])
    assert len(held) == 3


def test_sequential_with_names_and_a_repeated_module():
    double = nn.PReLU(init=2.0)
    model = nn.Sequential(OrderedDict(one=double, two=double))
    model.add_module("three", nn.Identity())
    assert model(-tl.ones(1)).item() == -4 and model.two is model[1]
    assert list(model[1:]._modules) == ["two", "three"]


def test_dicts_and_parameter_containers():
    modules = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Linear(1, 1)})
    modules["c"] = modules.pop("b")
    assert list(modules) == ["a", "c"] and "b" not in modules and list(modules.state_dict()) == ["a.weight", "a.bias"]
    modules.clear()
    assert not len(modules)
    parameters = nn.ParameterDict({"w": tl.ones(2)})
    assert isinstance(parameters["w"], nn.Parameter) and names(parameters.named_parameters()) == ["w"]
    assert "(0): Parameter containing: [float32 of shape (2,)]" in repr(nn.ParameterList(parameters.values()))


def test_a_missing_forward_is_named():
    with pytest.raises(NotImplementedError, match="ModuleList has no forward"):
        nn.ModuleList()(1)


def test_the_children_of_a_module_can_be_reversed():
    model = nn.Sequential(nn.ReLU(), nn.Tanh())
    assert list(reversed(model._modules.values())) == [model[1], model[0]]
