"""The optimizers of torch.optim."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Interval, Le, Len

from nnspec.catalog.arguments import NonNegativeFloat, Positive, PositiveFloat, Probability
from nnspec.catalog.registry import Catalog
from nnspec.diagnostics import Fault
from nnspec.graph import Entry

Betas = Annotated[list[Annotated[float, Interval(ge=0, lt=1)]], Len(2, 2)]
PositivePair = Annotated[list[PositiveFloat], Len(2, 2)]


class Algorithm(Entry):
    """An optimizer's entry. Its arguments apply to one group of parameters."""

    takes_dense: ClassVar[bool] = True
    takes_shards: ClassVar[bool] = True
    """Under FSDP it takes the same steps as in one process."""
    only_matrices: ClassVar[bool] = False
    needs_closure: ClassVar[bool] = False
    """It evaluates the loss several times in a step, over all parameters at once."""
    kernel: ClassVar[Literal["adam", "adamw", "sgd"] | None] = None
    """The fused kernel that the builder can call without torch.optim."""
    words: ClassVar[float]

    lr: NonNegativeFloat = 1e-3
    maximize: bool = False

    @property
    def state_words(self) -> float:
        """How many numbers it keeps for each element of a parameter."""
        return self.words

    @property
    def takes_sparse(self) -> bool:
        """Whether it can follow a sparse gradient, with these arguments."""
        return False

    def check(self) -> None:
        """Raises `Fault` for arguments that do not go together."""
        if self.given.get("fused") and self.given.get("foreach"):
            raise Fault("bad-value", "sets both fused and foreach", "keep one of them", "foreach")


OPTIMIZERS: Catalog[Algorithm] = Catalog("optimizer", habits={"L-BFGS": "LBFGS"})


class _Batched(Algorithm):
    foreach: bool | None = None
    differentiable: Literal[False] = False


class _Capturable(_Batched):
    capturable: Literal[False] = False


class _Moments(_Capturable):
    words = 2

    betas: Betas = (0.9, 0.999)  # type: ignore[assignment]
    eps: NonNegativeFloat = 1e-8
    weight_decay: NonNegativeFloat = 0


class _FusedMoments(_Moments):
    amsgrad: bool = False
    fused: bool | None = None

    @property
    def state_words(self) -> float:
        return self.words + self.amsgrad


@OPTIMIZERS.add
class Adam(_FusedMoments):
    """Steps scaled by running means of the gradient and of its square."""

    kernel = "adam"

    decoupled_weight_decay: bool = False


@OPTIMIZERS.add
class AdamW(_FusedMoments):
    """Adam with the weight decay kept apart from the gradient."""

    kernel = "adamw"

    weight_decay: NonNegativeFloat = 1e-2


@OPTIMIZERS.add
class Adamax(_Moments):
    """Adam with a running maximum in place of the mean square."""

    lr: NonNegativeFloat = 2e-3


@OPTIMIZERS.add
class NAdam(_Moments):
    """Adam with Nesterov momentum."""

    lr: NonNegativeFloat = 2e-3
    momentum_decay: NonNegativeFloat = 4e-3
    decoupled_weight_decay: bool = False


@OPTIMIZERS.add
class RAdam(_Moments):
    """Adam that holds back its adaptive steps until their variance has settled."""

    decoupled_weight_decay: bool = False


@OPTIMIZERS.add
class SparseAdam(Algorithm):
    """Adam for the sparse gradients of an embedding with `sparse = true`."""

    takes_dense = False
    words = 2

    lr: PositiveFloat = 1e-3
    betas: Betas = (0.9, 0.999)  # type: ignore[assignment]
    eps: PositiveFloat = 1e-8

    @property
    def takes_sparse(self) -> bool:
        return True


@OPTIMIZERS.add
class SGD(_Batched):
    """Stochastic gradient descent, with optional momentum."""

    kernel = "sgd"

    momentum: NonNegativeFloat = 0
    dampening: float = 0
    weight_decay: NonNegativeFloat = 0
    nesterov: bool = False
    fused: bool | None = None

    @property
    def state_words(self) -> float:
        return 1 if self.momentum else 0

    @property
    def takes_sparse(self) -> bool:
        return not self.weight_decay and not self.fused

    def check(self) -> None:
        super().check()
        if self.nesterov and (not self.momentum or self.dampening):
            help = "add momentum = 0.9" if not self.momentum else "remove dampening"
            raise Fault("bad-value", "needs momentum and no dampening for nesterov", help, "nesterov")


@OPTIMIZERS.add
class ASGD(_Capturable):
    """Gradient descent with a decaying rate that also keeps an average of the weights.

    alpha: The power by which the rate decays.
    """

    words = 1

    lr: NonNegativeFloat = 1e-2
    lambd: float = 1e-4
    alpha: float = 0.75
    t0: float = 1e6
    weight_decay: NonNegativeFloat = 0


@OPTIMIZERS.add
class Adagrad(_Batched):
    """Steps scaled by the sum of all squared gradients so far."""

    words = 1

    lr: NonNegativeFloat = 1e-2
    lr_decay: NonNegativeFloat = 0
    weight_decay: NonNegativeFloat = 0
    initial_accumulator_value: NonNegativeFloat = 0
    eps: NonNegativeFloat = 1e-10
    fused: bool | None = None

    @property
    def takes_sparse(self) -> bool:
        return not self.weight_decay and not self.fused


@OPTIMIZERS.add
class Adadelta(_Capturable):
    """Steps scaled by running means of the squared gradient and the squared step."""

    words = 2

    lr: NonNegativeFloat = 1.0
    rho: Probability = 0.9
    eps: NonNegativeFloat = 1e-6
    weight_decay: NonNegativeFloat = 0


@OPTIMIZERS.add
class Adafactor(Algorithm):
    """Adaptive steps from one statistic for each row and each column, which saves memory."""

    takes_shards = False
    words = 0

    lr: NonNegativeFloat = 1e-2
    beta2_decay: Annotated[float, Le(0)] = -0.8
    eps: Annotated[list[NonNegativeFloat | None], Len(2, 2)] = (None, 1e-3)  # type: ignore[assignment]
    d: Annotated[float, Ge(1)] = 1.0
    weight_decay: NonNegativeFloat = 0.0
    foreach: bool | None = None

    def check(self) -> None:
        if self.eps[1] is None:
            raise Fault("bad-value", "needs a number as its second eps", "the default is 1e-3", "eps")


@OPTIMIZERS.add
class RMSprop(_Capturable):
    """Steps scaled by a running mean of the squared gradient."""

    lr: NonNegativeFloat = 1e-2
    alpha: Probability = 0.99
    eps: NonNegativeFloat = 1e-8
    weight_decay: NonNegativeFloat = 0
    momentum: NonNegativeFloat = 0
    centered: bool = False

    @property
    def state_words(self) -> float:
        return 1 + bool(self.momentum) + self.centered


@OPTIMIZERS.add
class Rprop(_Capturable):
    """Steps by the gradient's sign, with a size for each weight; meant for full batches."""

    takes_shards = False
    words = 2

    lr: NonNegativeFloat = 1e-2
    etas: PositivePair = (0.5, 1.2)  # type: ignore[assignment]
    step_sizes: PositivePair = (1e-6, 50)  # type: ignore[assignment]

    def check(self) -> None:
        if not self.etas[0] < 1 < self.etas[1]:
            help = "the first shrinks a step and the second grows it, as in [0.5, 1.2]"
            raise Fault("bad-value", f"has etas = {self.etas}", help, "etas")
        if self.step_sizes[0] > self.step_sizes[1]:
            help = "give the smallest step first"
            raise Fault("bad-value", f"has step_sizes = {self.step_sizes}", help, "step_sizes")


@OPTIMIZERS.add
class LBFGS(Algorithm):
    """A quasi-Newton method that evaluates the loss several times in each step."""

    needs_closure = True
    takes_shards = False

    lr: NonNegativeFloat = 1
    max_iter: Positive = 20
    max_eval: Positive | None = None
    tolerance_grad: NonNegativeFloat = 1e-7
    tolerance_change: NonNegativeFloat = 1e-9
    history_size: Positive = 100
    line_search_fn: Literal["strong_wolfe"] | None = None

    @property
    def state_words(self) -> float:
        return 2 * self.history_size + 2

    @property
    def takes_sparse(self) -> bool:
        return True


@OPTIMIZERS.add
class Muon(Algorithm):
    """Momentum, orthogonalized by Newton-Schulz iterations; for matrices only."""

    only_matrices = True
    takes_shards = False
    words = 1

    maximize: ClassVar[bool] = False  # type: ignore[misc]
    weight_decay: NonNegativeFloat = 0.1
    momentum: NonNegativeFloat = 0.95
    nesterov: bool = True
    ns_coefficients: Annotated[list[float], Len(3, 3)] = (3.4445, -4.775, 2.0315)  # type: ignore[assignment]
    eps: NonNegativeFloat = 1e-7
    ns_steps: Annotated[int, Interval(ge=0, lt=100)] = 5
    adjust_lr_fn: Literal["original", "match_rms_adamw", "spectral_unclamped"] | None = None
