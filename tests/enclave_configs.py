"""The contents of Enclave.config.xml files that sgx_sign 2.26 accepts, and that it refuses."""

from sgxprof.core.units import GIB, MIB


def elements(**values):
    return "".join(f"<{key}>{value}</{key}>\n" for key, value in values.items())


def config(body):
    return f"<EnclaveConfiguration>\n{body}</EnclaveConfiguration>\n"


ACCEPTED = [
    "",
    "<!-- one -- two -->",
    elements(TCSNum=" +010"),
    elements(HeapMaxSize=0, HeapMinSize=0),
    elements(StackMaxSize=8192),
    elements(TCSMinPool=3, TCSMaxNum=4),
    elements(UserRegionSize=MIB, MiscSelect=1),
    elements(PKRU=2, HW=16, LaunchKey=1),
    elements(ISVFAMILYID_H=1, EnableKSS=1),
    elements(ELRangeSize=GIB, ELRangeStartAddress=GIB, EnclaveImageAddress=GIB),
]
REFUSED = [
    elements(TCSNum=2) * 2,
    '<TCSNum unit="threads">2</TCSNum>',
    elements(tcsnum=2),
    elements(TCSNum="2 "),
    elements(TCSNum="08"),
    elements(HeapMaxSize="16M"),
    elements(HeapMaxSize=0),
    elements(HeapInitSize=32 * MIB),
    elements(StackMaxSize=4096),
    elements(TCSMinPool=3),
    elements(ReservedMemInitSize=MIB),
    elements(UserRegionSize=MIB),
    elements(UserRegionSize=MIB, MiscSelect=1, MiscMask="0xFFFFFFFE"),
    elements(ProdID=65536),
    elements(AMX=3),
    elements(LaunchKey=1),
    elements(ISVFAMILYID_H=1),
    elements(EnclaveImageAddress=GIB),
    elements(ELRangeSize=3 * GIB),
    elements(ELRangeSize=GIB, ELRangeStartAddress=GIB),
]
