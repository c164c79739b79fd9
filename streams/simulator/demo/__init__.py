"""The generated week that `slotstream demo` shows."""
