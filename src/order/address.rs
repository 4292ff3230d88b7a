//! The flags of a shipping address.

use homeward_proto::v1::Address;

#[derive(clap::Args)]
#[command(next_help_heading = "Shipping address")]
pub(super) struct AddressFlags {
    /// Who gets the parcel
    #[arg(long, value_name = "NAME")]
    ship_to: Option<String>,
    /// A line of the street address; repeat for more
    #[arg(long, value_name = "TEXT")]
    address_line: Vec<String>,
    /// The city or town
    #[arg(long)]
    city: Option<String>,
    /// A state, province or county
    #[arg(long, value_name = "NAME")]
    address_region: Option<String>,
    /// The postal or ZIP code
    #[arg(long, value_name = "CODE")]
    postal_code: Option<String>,
    /// The country, as two letters such as US
    #[arg(long)]
    country: Option<String>,
}

impl AddressFlags {
    /// `None` if no flag was given.
    pub(super) fn address(&self) -> Option<Address> {
        let [name, city, region, postal_code, country] =
            [&self.ship_to, &self.city, &self.address_region, &self.postal_code, &self.country]
                .map(|flag| flag.clone().unwrap_or_default());
        let address = Address { name, lines: self.address_line.clone(), city, region, postal_code, country };
        (address != Address::default()).then_some(address)
    }
}
