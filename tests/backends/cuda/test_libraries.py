"""What only a GPU can show: each library's arrays and streams, graphs, and very large arrays."""

import concurrent.futures
import weakref

import numpy as np
import pytest
from numba import cuda as numba_cuda

import symloss_kernels as kernels
from symloss.backends.cuda import dispatch
from symloss.errors import InputError, InputTypeError

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("gpu")]
X, Y = np.random.default_rng(0).normal(size=(2, 30, 7)).astype(np.float32)
# Some 50 ms of a GPU's clock.
LONG = 100_000_000


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.mark.parametrize("library", ["torch", "cupy", "numba"])
def test_results_are_arrays_of_the_callers_library(gpu, request, library):
    if library == "torch":
        move = lambda x: request.getfixturevalue("torch").from_numpy(x).cuda()  # noqa: E731
    else:
        move = pytest.importorskip("cupy").asarray if library == "cupy" else numba_cuda.to_device
    x, y = move(X.T), move(Y.T)
    value, gradient = kernels.mse.value_and_grad(x, y, sample_weight=2.0)
    assert type(value) is type(gradient) is type(x) and tuple(value.shape) == ()
    assert gpu.get(value) == pytest.approx(kernels.mse(X, Y))
    np.testing.assert_array_equal(gpu.get(gradient), kernels.mse.grad(X.T, Y.T))


def test_a_call_is_queued_on_the_current_stream_and_does_not_wait(torch):
    logits, labels = (
        torch.zeros(30, 7, device="cuda"),
        torch.ones(30, device="cuda").long(),
    )
    options = {"class_weight": np.arange(7.0), "ignore_index": -100}
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        # The first use of any kernel loads it, which waits.
        logits.mul_(0)[:, 1].add_(0)
        kernels.cross_entropy.value_and_grad(logits, labels, **options)
        torch.cuda._sleep(LONG)
        logits.mul_(0)[:, 1].add_(100)
        value, _ = kernels.cross_entropy.value_and_grad(logits, labels, **options)
        assert not stream.query()
        assert value.item() < 1e-30


def test_the_streams_of_other_libraries_are_waited_for(torch):
    cupy = pytest.importorskip("cupy")
    x, y = cupy.zeros(5, "f"), torch.zeros(5, device="cuda")
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        kernels.mse(x, y.add_(0))
        torch.cuda._sleep(LONG)
        assert kernels.mse(x, y.add_(3)).item() == 9


def test_the_stream_that_an_interface_names_is_used(gpu, torch):
    x, stream = gpu.put(np.zeros(5, "f")), torch.cuda.Stream()
    kernels.mse(x, 0.0)
    tensor = torch.as_tensor(x, device="cuda").add_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(LONG)
        tensor.add_(3)
    x.stream = stream.cuda_stream
    assert kernels.mse(x, 0.0).copy_to_host(stream=numba_cuda.external_stream(x.stream)) == 9


@pytest.mark.parametrize("named", [None, 1, 2])
def test_a_reader_on_another_stream_waits_for_the_stream_that_a_result_names(gpu, torch, named):
    x = gpu.put(np.zeros(5, "f"))
    tensor, reader = torch.as_tensor(x, device="cuda").add_(0), torch.cuda.Stream()
    x.stream = named
    kernels.mse.grad(x, 0.0, reduction="sum")
    torch.cuda.synchronize()
    torch.cuda._sleep(LONG)
    tensor.add_(3)
    gradient = kernels.mse.grad(x, 0.0, reduction="sum")
    assert gradient.__cuda_array_interface__["stream"] == (named or 1)
    # Numba honours the interface's stream, and PyTorch's streams do not wait for the default one.
    view = numba_cuda.as_cuda_array(gradient)
    found = view.copy_to_host(stream=numba_cuda.external_stream(reader.cuda_stream))
    reader.synchronize()
    assert found.tolist() == [6] * 5


def test_a_result_keeps_its_numba_stream_alive():
    x = numba_cuda.to_device(X, stream=numba_cuda.stream())
    stream, gradient = weakref.ref(x.stream), kernels.mse.grad(x, 0.0)
    del x
    assert gradient.__cuda_array_interface__["stream"] == int(stream())
    stream().synchronize()
    np.testing.assert_array_equal(gradient.copy_to_host(), kernels.mse.grad(X, 0.0))


@pytest.mark.parametrize("cluster", [1, 2, 4, 8])
def test_every_cluster_that_the_driver_allows_gives_the_right_result(gpu, monkeypatch, cluster):
    if cluster > gpu.limits.cluster:
        pytest.skip(f"this GPU's clusters have at most {gpu.limits.cluster} blocks")
    monkeypatch.setattr(gpu.device, "limits", gpu.limits._replace(cluster=cluster))
    monkeypatch.setattr(dispatch, "_PLANS", {})
    logits = np.random.default_rng(0).normal(size=(3, 262_144)).astype(np.float32)
    found = gpu.run(kernels.cross_entropy.grad, logits, np.arange(3))
    np.testing.assert_allclose(found, kernels.cross_entropy.grad(logits, np.arange(3)), rtol=1e-5)


def test_a_whole_hopper_has_the_portable_cluster(gpu, torch):
    if gpu.device.capability != (9, 0) or "MIG" in torch.cuda.get_device_name(0):
        pytest.skip("this is no whole GPU of compute capability 9.0")
    assert gpu.limits.cluster == 8


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_kernels_that_never_wait_can_be_captured_in_a_graph(torch):
    logits, labels = torch.zeros(30, 7, device="cuda"), torch.ones(30, device="cuda")
    kernels.cross_entropy(logits, labels, ignore_index=0, sample_weight=2)
    kernels.cosine_embedding(logits, logits, labels)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        value = kernels.cross_entropy(logits, labels, ignore_index=0, sample_weight=2)
        with pytest.raises(InputError, match="cannot be captured"):
            kernels.cosine_embedding(logits, logits, labels)
    logits.copy_(torch.from_numpy(X))
    graph.replay()
    assert value.item() == pytest.approx(kernels.cross_entropy(X, np.ones(30)))


def test_a_graph_serves_float64_weights_of_any_size(torch):
    x = torch.tensor([1.0, 2, 4], device="cuda")
    weight = torch.tensor([1, 3, 4], device="cuda", dtype=torch.float64)
    kernels.mse(x, 0, sample_weight=weight)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        value = kernels.mse(x, 0, sample_weight=weight)
    for factor in (1, 1e-60, 1e120, 1e-60):
        weight.mul_(factor)
        graph.replay()
        assert value.item() == 77 / 8


def test_new_code_is_refused_during_a_capture_without_spoiling_it(torch, unchecked):
    x = torch.ones(3, device="cuda")
    kernels.l1(x, 0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(InputError, match="once before capturing"):
            kernels.l1.grad(x, 0)
        value = kernels.l1(x, 0)
    graph.replay()
    assert value.item() == 1


def test_sums_have_the_same_bits_in_every_thread_and_every_time(torch):
    logits = torch.randn(5000, 3000, device="cuda")
    labels = torch.randint(3000, (5000,), device="cuda")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        values = pool.map(lambda _: kernels.cross_entropy(logits, labels).item(), range(64))
    assert len(set(values)) == 1


def test_offsets_have_64_bits(torch):
    rows, columns = 2**21 + 3, 2048
    if torch.cuda.mem_get_info()[0] < 5 * rows * columns:
        pytest.skip("this needs 20 GiB of GPU memory")
    x = torch.zeros(rows, columns, dtype=torch.bfloat16, device="cuda")
    x[-1, -1], out = 200, torch.empty_like(x)
    assert kernels.sse.value_and_grad(x, 0.0, out=out)[0].item() == 40000 and out[-1, -1] == 400
    kernels.cross_entropy.grad(x, 0, reduction="sum", out=out)
    assert out[-1, [0, 1, -1]].tolist() == [-1, 0, 1]


def test_tensors_that_require_grad_or_are_sparse_are_refused(torch):
    with pytest.raises(InputTypeError, match="dense"):
        kernels.mse(torch.ones(3, device="cuda").to_sparse(), 0.0)
    x = torch.zeros(3, device="cuda", requires_grad=True)
    with pytest.raises(InputTypeError, match=r"symloss\.integrations\.torch"):
        kernels.mse(x, 0.0)
