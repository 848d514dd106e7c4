import unittest

from prices import total


class Total(unittest.TestCase):
    def test_counts_every_item(self):
        self.assertEqual(total(3.5, 3), 10.5)
