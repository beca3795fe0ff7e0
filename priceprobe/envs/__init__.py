"""Markets draw outcomes and know the truth, which is used for scoring only."""

from priceprobe.envs.auction import SecondPriceAuction
from priceprobe.envs.base import Market, Traffic, Truth
from priceprobe.envs.bids import Bidders, Bids, Mixture, Pairs
from priceprobe.envs.catalog import Catalog
from priceprobe.envs.first_price import FirstPriceAuction
from priceprobe.envs.generated import random_market
from priceprobe.envs.generated_auctions import random_auction
from priceprobe.envs.posted import PostedPrice
from priceprobe.envs.recipes import clusters, ebay_mixture, top_two, trim_and_scale

__all__ = [
    "Bidders",
    "Bids",
    "Catalog",
    "FirstPriceAuction",
    "Market",
    "Mixture",
    "Pairs",
    "PostedPrice",
    "SecondPriceAuction",
    "Traffic",
    "Truth",
    "clusters",
    "ebay_mixture",
    "random_auction",
    "random_market",
    "top_two",
    "trim_and_scale",
]
