//! `homeward.v1.ClaimService`.

use homeward_placement::Slot;
use homeward_proto::{
    PeerCall,
    claims::AboutClaim,
    v1::{
        ClaimRequest, ClaimResponse, CompleteRequest, CompleteResponse, GetClaimRequest, GetClaimResponse,
        ReleaseRequest, ReleaseResponse, RenewRequest, RenewResponse, claim_service_server::ClaimService,
    },
};
use prost::Name;
use tonic::{Request, Response, Result};

use crate::{
    access::Action::UseClaims,
    admission::{Admission, check_key},
};

pub(crate) struct Claims(pub(crate) Admission);

impl Claims {
    async fn send<C: AboutClaim + PeerCall + Name>(
        &self,
        request: Request<C>,
        is_replay: fn(&C::Success) -> bool,
    ) -> Result<Response<C::Success>> {
        let tenant = request.get_ref().name().0.clone();
        let admitted = self.0.admit(&request, &tenant, UseClaims).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &tenant, request.key_mut());
        let (_, scope, key) = request.name();
        faults.identifier("scope", scope);
        request.check(&mut faults);
        faults.finish()?;
        self.0.send_command(admitted, Slot::of_key(&tenant, key), request, is_replay).await
    }
}

#[tonic::async_trait]
impl ClaimService for Claims {
    async fn claim(&self, request: Request<ClaimRequest>) -> Result<Response<ClaimResponse>> {
        self.send(request, |answer| answer.replayed).await
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Result<Response<RenewResponse>> {
        self.send(request, |_| false).await
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Result<Response<ReleaseResponse>> {
        self.send(request, |_| false).await
    }

    async fn complete(&self, request: Request<CompleteRequest>) -> Result<Response<CompleteResponse>> {
        self.send(request, |answer| answer.replayed).await
    }

    async fn get_claim(&self, request: Request<GetClaimRequest>) -> Result<Response<GetClaimResponse>> {
        self.send(request, |_| false).await
    }
}
