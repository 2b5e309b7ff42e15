//! Throwaway servers and a fault proxy for the tests of Forebay.
