"""What happens to a vector on its way over the network: compression and encryption. No simulated time."""

from netsim.codecs.aes import Aes
from netsim.codecs.ckks import Ckks
from netsim.codecs.compression import COMPRESSORS, Codec, compressor
from netsim.codecs.encryption import Ciphertext, PublicKey, Rates, Scheme, SecretKey
from netsim.codecs.paillier import Paillier
from netsim.errors import InputError, suggest

SCHEMES: dict[str, Scheme] = {known.name: known for known in (Ckks(), Paillier(), Aes())}


def scheme(name: str) -> Scheme:
    if name not in SCHEMES:
        raise InputError(f"unknown encryption `{name}`; {suggest(name, SCHEMES)}")
    return SCHEMES[name]
