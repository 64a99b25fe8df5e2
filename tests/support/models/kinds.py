"""Models and dataclasses that show less than they hold, and a model that hands them back."""

import collections
import dataclasses
import datetime
import enum
import ipaddress
import threading
from collections.abc import Iterator
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import pydantic
from numpy.typing import NDArray
from pydantic import AliasPath, BaseModel, ConfigDict, Field, PrivateAttr, SecretStr
from typing_extensions import TypedDict

import snakeline

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    GREY = (1, 1, 1)


class Span(NamedTuple):
    start: int
    end: int


class Account(BaseModel):
    model_config = ConfigDict(extra="allow")
    shown_as: int = Field(0, serialization_alias="shownAs")
    read_as: int = Field(0, validation_alias=AliasPath("deep", 0))
    hidden: str = Field("", exclude=True)
    token: SecretStr = SecretStr("")
    cents: int = 0
    limit: int = None
    anything: Any = None
    by_number: dict[int | str, float] = {}
    span: Span = Span(0, 0)
    host: ipaddress.IPv4Address | None = None

    @pydantic.field_serializer("cents")
    def in_dollars(self, cents):
        return cents // 100

    @pydantic.computed_field
    @property
    def label(self) -> str:
        return f"#{self.shown_as}"


class Savings(Account):
    rate: float = 0.0


class Page(BaseModel, Generic[T]):
    items: list[T]


class Names(pydantic.RootModel[list[str]]): ...


@pydantic.dataclasses.dataclass
class Login:
    user: Annotated[str, Field(serialization_alias="name")]
    password: Annotated[str, Field(exclude=True)]


@dataclasses.dataclass(frozen=True)
class Point:
    x: float
    seen: datetime.date | None = None


class Opaque:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text == other.text


class Upload(BaseModel):
    """Only its own code can send or make some of it."""

    model_config = ConfigDict(arbitrary_types_allowed=True)
    file: snakeline.File
    thing: Annotated[
        Opaque,
        pydantic.BeforeValidator(lambda v: Opaque(v) if isinstance(v, str) else v),
        pydantic.PlainSerializer(lambda thing: thing.text),
    ]
    _lock = PrivateAttr(default_factory=threading.Lock)


class Percent(BaseModel):
    kind: Literal["percent"] = "percent"
    value: Annotated[float, pydantic.AfterValidator(lambda share: share * 100), Field(ge=0)]


class Counted(BaseModel):
    kind: Literal["counted"] = "counted"
    checks: int = 0

    @pydantic.model_validator(mode="after")
    def count(self):
        self.checks += 1
        return self


class Nested(TypedDict):
    counted: Counted


class Bare(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")
    x: float


class Noted(BaseModel):
    _note: str = ""


@dataclasses.dataclass
class Doubled:
    x: int

    def __post_init__(self):
        self.x *= 2
        self.half = self.x // 2


class Card(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    number: Annotated[str, pydantic.PlainSerializer(lambda _: "…", when_used="json")] = "hush"
    chip: Annotated[bytes, pydantic.PlainSerializer(lambda _: "…", when_used="json")] = b"hush"
    logo: bytes = b"logo"
    limits: dict[int, float] = {1: float("inf")}
    scores: np.ndarray = np.float32([0.1])
    pin: SecretStr = SecretStr("hush")


class Visit(BaseModel):
    patient: str = "hush"

    @pydantic.model_serializer(mode="wrap")
    def without_the_patient(self, dump, info):
        return {} if info.mode_is_json() else dump(self)


class Box(BaseModel):
    held: Any


class Label(BaseModel):
    @pydantic.computed_field
    @property
    def visit(self) -> Any:
        return Visit()


class Picture(BaseModel):
    """JSON cannot show it, and only pydantic's own serializers are in it."""

    content: bytes = b"\xff"
    sizes: collections.deque[int] = collections.deque([1])
    host: pydantic.IPvAnyAddress = ipaddress.IPv4Address("10.0.0.1")


Steady = Account | Page[Point] | Names | Login | Point | Upload | frozenset[Point]
Changing = Annotated[Percent | Counted, Field(discriminator="kind")] | Noted | Doubled


def shown(value):
    """Text that differs if anything that the value holds does."""
    if isinstance(value, BaseModel):
        private = {k: v for k, v in (value.__pydantic_private__ or {}).items() if k != "_lock"}
        value = type(value), vars(value), value.model_extra, value.model_fields_set, private
    elif dataclasses.is_dataclass(type(value)) and hasattr(value, "__dict__"):
        value = type(value), vars(value)
    if isinstance(value, dict):
        return f"{type(value).__name__}{[(shown(k), shown(v)) for k, v in value.items()]}"
    if isinstance(value, set | frozenset):
        return f"{type(value).__name__}{sorted(map(shown, value))}"
    if isinstance(value, list | tuple):
        return f"{type(value).__name__}{list(map(shown, value))}"
    if isinstance(value, np.ma.MaskedArray):
        return shown(["masked", value.data, value.mask, value.fill_value, value.hardmask])
    if isinstance(value, np.ndarray):
        held = value.tolist() if value.dtype.hasobject else value.tobytes()
        return shown([type(value), value.dtype, value.shape, held])
    if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes):
        return shown([type(value), value.get_secret_value()])
    return f"Opaque({value.text})" if isinstance(value, Opaque) else repr(value)


class Mirror:
    def __call__(self, value):
        return value

    @snakeline.api
    def see(self, value):
        return shown(value)

    @snakeline.api
    def see_hinted(self, value: Steady | Changing):
        return shown(value)

    @snakeline.api
    def hinted(self, value: Steady | Changing) -> Steady | Changing:
        return value

    @snakeline.api
    def nested(self, *values: Nested) -> tuple[Nested, ...]:
        return values

    @snakeline.api
    def stream(self, value: Account) -> Iterator[Account]:
        yield value

    @snakeline.api(batch=2)
    def batch(self, value: list[Account]) -> list[Account]:
        return value

    @snakeline.api
    def converted(self, path: str, sizes: list[int], options: dict, untouched=None):
        return path, sizes, options, untouched

    @snakeline.api
    def promised(self) -> tuple[Point, Span, ipaddress.IPv4Address]:
        return [{"x": 1.0, "seen": None}, Span(1, 2), ipaddress.IPv4Address("10.0.0.1")]

    @snakeline.api
    def narrow(self, x: NDArray[np.float32]):
        return x

    @snakeline.api
    def blobs(self, blobs: dict[str, list[bytes]]):
        return blobs

    @snakeline.api
    def secrets(self) -> tuple[Account, Login]:
        return Account(hidden="hush", token="hush"), Login("me", "hush")

    @snakeline.api
    def redacted(self) -> tuple[Card, Any]:
        return Card(), [Box(held={"a": [Visit()]}), Point(Visit()), iter([Visit()]), Label()]

    @snakeline.api
    def redacted_stream(self):
        yield Card()

    @snakeline.api
    def picture(self):
        return Picture()

    @snakeline.api
    def clash(self) -> Account:
        return Account(by_number={1: 1.0, "1": 2.0})

    @snakeline.api
    def gaps(self):
        return {1: np.ma.array([1.0, 2.0, np.inf], mask=[False, True, False]), "a": Bare(x=np.nan)}
