<EnclaveConfiguration>
  <HeapMaxSize>0x1000000</HeapMaxSize>
  <StackMaxSize>0x800000</StackMaxSize>
  <TCSNum>3</TCSNum>
</EnclaveConfiguration>
