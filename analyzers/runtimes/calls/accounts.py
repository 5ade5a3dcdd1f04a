"""Names the accounts to which the cost of entering and leaving an enclave is booked.

An account is one part of a cause of overhead, and here the cause is transitions. An ECALL is a call
from the host into the enclave, and an OCALL is a call out of it.
"""

from ...causes import transitions
from ...observations.uses import Account
from .named_calls import NamedCall

ECALLS = Account(cause=transitions.ID, part="ecalls")
# These are calls that a worker thread on the other side serves, so that no transition is needed.
SWITCHLESS = Account(cause=transitions.ID, part="switchless")
# These are the OCALLs with which the runtime's locks put threads to sleep and wake them.
MUTEXES = Account(cause=transitions.ID, part="mutexes")


def account_of(call: NamedCall) -> Account:
    """Returns the account for those of a function's calls that do enter or leave the enclave."""
    if call.is_mutex_call:
        return MUTEXES
    return ECALLS if call.kind == "ecall" else transitions.OCALLS
