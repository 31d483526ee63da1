"""What happens to a vector on its way over the network: compression and encryption. No simulated time."""

from netsim.codecs.aes import Aes
from netsim.codecs.ckks import Ckks
from netsim.codecs.compression import USUAL_KEEP, Codec, compressors
from netsim.codecs.encryption import Ciphertext, PublicKey, Rates, Scheme, SecretKey
from netsim.codecs.paillier import Paillier

SCHEMES: dict[str, Scheme] = {known.name: known for known in (Ckks(), Paillier(), Aes())}
