"""The parts of an SDK program's transitions."""

from ...causes import transitions
from ...observations.uses import Account
from .calls import NamedCall

ECALLS = Account(transitions.ID, "ecalls")
SWITCHLESS = Account(transitions.ID, "switchless")
MUTEXES = Account(transitions.ID, "mutexes")


def account_of(call: NamedCall) -> Account:
    if call.is_mutex_call:
        return MUTEXES
    return ECALLS if call.kind == "ecall" else transitions.OCALLS
