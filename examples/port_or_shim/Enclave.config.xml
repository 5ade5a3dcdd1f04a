<EnclaveConfiguration>
  <HeapMaxSize>0x10000</HeapMaxSize>
  <StackMaxSize>0x10000</StackMaxSize>
  <TCSNum>1</TCSNum>
</EnclaveConfiguration>
